"""`dsl clients`."""

from pathlib import Path
from typing import Annotated

import typer

HOW_TO_USE = """\
Wrote {names} in {folder}

Tell your client where they are:
  matjags, Trinity  setenv('PATH', ['{folder}' pathsep getenv('PATH')])
  runjags           run.jags(..., method = "simple", jags = "{jags}")
  R2jags            Sys.setenv(PATH = paste("{folder}", Sys.getenv("PATH"), sep = .Platform$path.sep))
                    jags2(...)
  R2OpenBUGS        bugs(..., OpenBUGS.pgm = "{openbugs}")
  R2WinBUGS         bugs(..., bugs.directory = "{folder}", useWINE = FALSE)
  rjags, jagsUI     source("{folder}/dsl.R"); dsl_sample(model, data)"""


def clients(folder: Annotated[Path, typer.Argument(help="The folder to write to.")]) -> None:
    """Set up a folder with a `jags` and an `OpenBUGS` that run dsl, for R and MATLAB packages to call."""
    from dsl.legacy.clients.folder import set_up

    folder = folder.expanduser().absolute()
    paths = {path.stem: path for path in set_up(folder)}
    typer.echo(
        HOW_TO_USE.format(
            names=", ".join(path.name for path in paths.values()),
            folder=folder.as_posix(),
            jags=paths["jags"].as_posix(),
            openbugs=paths["OpenBUGS"].as_posix(),
        )
    )
