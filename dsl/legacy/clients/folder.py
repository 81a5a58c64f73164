"""Sets up a folder in which our executables have the names that clients look for."""

import os
import shlex
import sys
import sysconfig
from importlib.resources import files
from pathlib import Path

from dsl.grammar.errors import Error
from dsl.grammar.files import read_bytes
from dsl.writing import write_bytes

# runjags wants jags-terminal.exe on Windows, and R2WinBUGS wants an .exe everywhere.
POSIX_NAMES = {"jags": "jags", "OpenBUGS": "openbugs", "WinBUGS14.exe": "openbugs"}
WINDOWS_NAMES = {"jags.exe": "jags", "jags-terminal.exe": "jags"}
WINDOWS_NAMES |= {"OpenBUGS.exe": "openbugs", "WinBUGS14.exe": "openbugs"}
R_FILE = "dsl.R"
OUR_MARK = b"dsl.legacy.clients"  # each file that we write names this package

LAUNCHER = """\
#!/bin/sh
# Written by `dsl clients`. MATLAB and Trinity point LD_LIBRARY_PATH at libraries that break Python's.
{libraries}
exec {python} -P -m dsl.legacy.clients.{module} "$@"
"""


def set_up(folder: Path) -> list[Path]:
    """Write the executables and the R file, and return them. The real JAGS is never replaced."""
    if os.name == "nt":  # the launcher that pip made works from any folder
        scripts = Path(sysconfig.get_path("scripts"))
        contents = {name: read_bytes(scripts / f"dsl-{module}.exe") for name, module in WINDOWS_NAMES.items()}
    else:
        contents = {name: _launcher(module) for name, module in POSIX_NAMES.items()}
    contents[R_FILE] = files("dsl.legacy.clients").joinpath(R_FILE).read_bytes()
    paths = [folder / name for name in contents]
    for path in filter(os.path.lexists, paths):
        if path.is_symlink() or OUR_MARK not in read_bytes(path):
            raise Error(f"Nothing was written: {path} exists, and is not ours", hint="Choose another folder.")
    for path in paths:
        write_bytes(contents[path.name], path)
        if path.name != R_FILE:
            path.chmod(0o755)
    return paths


def _launcher(module: str) -> bytes:
    path = os.environ.get("LD_LIBRARY_PATH")
    libraries = f"export LD_LIBRARY_PATH={shlex.quote(path)}" if path else "unset LD_LIBRARY_PATH"
    return os.fsencode(
        LAUNCHER.format(libraries=libraries, python=shlex.quote(sys.executable), module=module)
    )
