"""Scripts in the form that each client sends, on models whose posterior is known."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import dsl
from dsl.cli import app
from dsl.legacy.clients import chains, jags, openbugs

# Each mean has one observation, so its posterior is normal with mean y / 2 and variance 1 / 2.
NORMAL = (
    "model { for (i in 1:2) { for (j in 1:3) { y[i, j] ~ dnorm(mu[i, j], 1)  mu[i, j] ~ dnorm(0, 1) } } }"
)
Y = np.array([[-1.0, -0.5, 0.0], [0.5, 1.0, 1.5]])
DEVIANCES = np.log(2 * np.pi) + Y**2 / 4 + 0.5
# Its one unknown is summed out, so nothing is compiled. P(z = 1) is 0.8.
COIN = "model { z ~ dbern(0.5)  y ~ dbern(q)  q <- 0.2 + 0.6 * z  k[1] <- 7  k[3] <- z }"
FILES = {
    "normal.txt": NORMAL,
    "dump.txt": '"y" <- structure(c(-1, 0.5, -0.5, 1, 0, 1.5), .Dim = c(2, 3))\n',
    "list.txt": "list(y= structure(.Data= c(-1.00000E+00, -0.5, 0, 0.5, 1, 1.5), .Dim=c(2, 3)))",
    "coin.txt": COIN,
    "y.txt": "list(y = 1)",
    **{f"seed{seed}.txt": f'".RNG.name" <- "base::Super-Duper"\n".RNG.seed" <- {seed}\n' for seed in (1, 2)},
}
JAGS_COIN = "model in coin.txt\ndata in y.txt\ncompile, nchains(1)\nparameters in seed1.txt\ninitialize\n"
BUGS_COIN = "modelCheck('coin.txt')\nmodelData('y.txt')\nmodelCompile(3)\nmodelSetRN(1)\n"
ALARMING = ("error", "can't", "failed", "failure", "warning")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(dsl.__file__).parents[1]))


@pytest.fixture
def run(capsys):
    def run_script(program, script, status=0):
        Path("script").write_text(script)
        assert program.main(["script"]) == status, capsys.readouterr()
        return capsys.readouterr()

    return run_script


def read_coda(index, *files):
    """Each node's iterations, and its values as (chain, draw)."""
    tables = np.array([np.loadtxt(file, ndmin=2) for file in files])
    rows = (line.split() for line in Path(index).read_text().splitlines())
    blocks = {name: tables[:, int(first) - 1 : int(last)] for name, first, last in rows}
    return {name: (block[0, :, 0].tolist(), block[..., 1]) for name, block in blocks.items()}


def assert_normal_posterior(coda):
    for (i, j), y in np.ndenumerate(Y):
        draws = coda[f"mu[{i + 1},{j + 1}]"][1]
        assert (draws.mean(), draws.var()) == pytest.approx((y / 2, 0.5), abs=0.1)


def table_under(title, log):
    lines = log.split(f"{title}\n")[1].split("\n\n")[0].splitlines()
    return [line.split("\t") for line in lines]


def test_runjags(run, monkeypatch):
    monkeypatch.setattr("dsl.legacy.clients.penalties.BATCH_VALUES", 40_000)
    script = """load dic
        set factory "bugs::Conjugate" off, type(sampler)
        model in "normal.txt"
        data in "dump.txt"
        compile, nchains(2)
        parameters in "seed1.txt", chain(1)
        parameters in "seed2.txt", chain(2)
        initialize
        adapt 1000
        update 4000
        monitor deviance, type(mean) thin(2)
        monitor pD, type(mean) thin(2)
        monitor popt, type(mean) thin(2)
        monitor mu, thin(2)
        monitor pD, thin(2)
        update 8000
        parameters to "out1.Rdump", chain(1)
        parameters to "out2.Rdump", chain(2)
        coda deviance, stem("sim.1/deviance")
        coda pD, stem("sim.1/pd")
        coda popt, stem("sim.1/popt")
        monitor clear deviance, type(mean)
        monitor clear pD, type(mean)
        monitor clear popt, type(mean)
        coda *, stem(sim.1/CODA)
        samplers to sim.1/samplers.csv
        update 0
        model clear
        exit"""
    out = run(jags, script).out
    assert "\nUpdating 0\nDeleting model\n" in out and not any(word in out.lower() for word in ALARMING)
    coda = read_coda("sim.1/CODAindex.txt", "sim.1/CODAchain1.txt", "sim.1/CODAchain2.txt")
    assert list(coda) == [f"mu[{i},{j}]" for j in (1, 2, 3) for i in (1, 2)]
    assert coda["mu[1,1]"][0] == list(range(5001, 13001, 2))
    assert_normal_posterior(coda)
    assert dsl.read_data("out2.Rdump")["mu"][0, 2] == coda["mu[1,3]"][1][1, -1]
    deviance, pd, popt = (
        dict(line.split() for line in Path(f"sim.1/{name}table0.txt").read_text().splitlines())
        for name in ("deviance", "pd", "popt")
    )
    for (i, j), exact in np.ndenumerate(DEVIANCES):
        name = f"y[{i + 1},{j + 1}]"
        assert (float(deviance[name]), float(pd[name])) == pytest.approx((exact, 0.5), abs=0.08)
    assert read_coda("sim.1/CODAindex0.txt", "sim.1/CODAchain0.txt")["pD"][1].mean() == pytest.approx(
        3, abs=0.2
    )
    assert list(popt) == list(pd) and not Path("sim.1/CODAtable0.txt").exists()
    assert Path("sim.1/samplers.csv").read_text() == "1\tdsl\tmu\n"


def test_the_penalties_of_a_discrete_model(run):
    """Two draws differ with probability 0.32, or 0.5 once y is left out. Their divergence is 0.6 log 4."""
    run(jags, JAGS_COIN + "monitor pD, type(mean)\nmonitor popt, type(mean)\nupdate 40000\ncoda *")
    pd, popt = (float(line.split()[1]) for line in Path("CODAtable0.txt").read_text().splitlines())
    assert (pd, popt) == pytest.approx((0.32 * 0.6 * np.log(4), 0.5 * 1.2 * np.log(4)), rel=0.06)


def test_matjags_runs_a_process_for_each_chain(run):
    def chain(seed, stem):
        script = (
            JAGS_COIN.replace("seed1", f"seed{seed}")
            + "update 10\nmonitor set z, thin(3)\nmonitor deviance\n"
        )
        out = run(jags, f"load wiener\n{script}update 9000\ncoda *, stem('{stem}')\n").out
        assert "Converged: dsl ran 4 chains" in out and not any(word in out.lower() for word in ALARMING)
        return read_coda("CODA1index.txt", f"{stem}chain1.txt")

    first, second, again = chain(1, "CODA1"), chain(2, "CODA2"), chain(1, "again")
    assert not Path("CODA1chain2.txt").exists()
    assert Path("CODA1index.txt").read_text() == "z 1 3000           \ndeviance 3001 12000\n"
    (iterations, z), (_, deviance) = first["z"], first["deviance"]
    assert iterations == list(range(11, 9011, 3)) and z.mean() == pytest.approx(0.8, abs=0.03)
    assert deviance[:, ::3] == pytest.approx(-2 * np.log(0.2 + 0.6 * z))
    assert (z == again["z"][1]).all() and (z != second["z"][1]).any()


def test_r2jags(run, tmp_path):
    script = f"""model clear\ndata clear\nmodel in "coin.txt"\ncd "{tmp_path}/work"\ndata in "../y.txt"
        compile, nchains(3)\ninits in "../seed1.txt", \ninitialize\nupdate 1e+05, by(2.5)
        monitor k, thin(1)\nmonitor nope\nupdate 2, by(2.5)\ncoda *"""
    (tmp_path / "work").mkdir()
    assert "Failed to set trace monitor for nope" in run(jags, script).err
    coda = read_coda("work/CODAindex.txt", *(f"work/CODAchain{chain}.txt" for chain in (1, 2, 3)))
    assert list(coda) == ["k[1]", "k[3]"]
    assert coda["k[1]"][0] == [100_001, 100_002] and coda["k[1]"][1].tolist() == [[7, 7]] * 3


def test_later_updates_add_to_the_draws(run):
    run(jags, JAGS_COIN + "monitor z\nupdate 500\ncoda z, stem(a)\nupdate 500\ncoda z, stem(b)")
    before, after = (read_coda(f"{stem}index.txt", f"{stem}chain1.txt")["z"][1][0] for stem in "ab")
    assert (after[:500] == before).all() and (after[500:] != before).any() and len(after) == 1000


def test_r2openbugs(run, tmp_path):
    script = f"""modelCheck('{tmp_path}/normal.txt')\nmodelData('{tmp_path}/list.txt')\nmodelCompile(2)
        modelSetRN(1)\nmodelGenInits()\nmodelUpdate(500,2,500)\nsamplesSet(mu)\nsamplesSet(deviance)
        summarySet(mu)\nsummarySet(deviance)\ndicSet()\nmodelUpdate(2000,2,2000)
        samplesCoda('*', '{tmp_path}//')\nsummaryStats('*')\ndicStats()\nmodelQuit('y')\nnot reached"""
    log = run(openbugs, script).out
    coda = read_coda("CODAindex.txt", "CODAchain1.txt", "CODAchain2.txt")
    assert list(coda) == [*(f"mu[{i},{j}]" for i in (1, 2) for j in (1, 2, 3)), "deviance"]
    assert coda["deviance"][0] == list(range(501, 2501))
    assert_normal_posterior(coda)
    headings, first, *_ = table_under("Summary statistics", log)
    assert headings == ["", "", "mean", "sd", "val2.5pc", "median", "val97.5pc", "sample"]
    assert (first[1], float(first[2]), first[7]) == (
        "mu[1,1]",
        pytest.approx(coda["mu[1,1]"][1].mean()),
        "4000",
    )
    headings, *_, total = table_under("Deviance information", log)
    assert headings == ["", "Dbar", "Dhat", "DIC", "pD"] and total[0] == "total"
    exact = DEVIANCES.sum() + np.array([0, -3, 3, 3 - DEVIANCES.sum()])
    assert list(map(float, total[1:])) == pytest.approx(exact, abs=0.4)


def test_dic_has_a_row_for_each_observed_variable(run):
    """The posterior has precision 4 and mean 1, so an observation's pD is a quarter of its precision."""
    Path("two.txt").write_text("model { mu ~ dnorm(0, 1)  a ~ dnorm(mu, 1)  b ~ dnorm(mu, 2) }")
    Path("d.txt").write_text("list(a = 2, b = 1)")
    script = "modelCheck(two)\nmodelData(d)\nmodelCompile()\nmodelSetRN(1)\ndicSet()\n"
    script += "modelUpdate(9000)\ndicStats()"
    _, *rows = table_under("Deviance information", run(openbugs, script).out)
    assert [row[0] for row in rows] == ["a", "b", "total"]
    assert [float(row[4]) for row in rows] == pytest.approx([0.25, 0.5, 0.75], abs=0.05)
    assert float(rows[0][2]) == pytest.approx(np.log(2 * np.pi) + 1, abs=0.05)


def test_the_penalties_of_a_row_with_a_gap(run):
    """Only y[1] counts, and its mean is 0 or 1 with equal probability: the divergence is then 1 / 2."""
    Path("m.txt").write_text("model { z ~ dbern(0.5)  m[1] <- z  m[2] <- 9 * z  y ~ dmnorm(m, P) }")
    Path("d.txt").write_text("y <- c(0.5, NA)\nP <- structure(c(1, 0, 0, 1), .Dim = c(2, 2))")
    start = JAGS_COIN.replace("coin.txt", "m.txt").replace("y.txt", "d.txt")
    run(jags, start + "monitor deviance, type(mean)\nmonitor pD, type(mean)\nupdate 8000\ncoda *")
    deviance, pd = (float(line.split()[1]) for line in Path("CODAtable0.txt").read_text().splitlines())
    assert (deviance, pd) == pytest.approx((np.log(2 * np.pi) + 0.25, 0.25), abs=0.03)


def test_r2winbugs(run):
    script = """display ('log')\ncheck ('coin.txt')\ndata ('y.txt')\nset.seed(3)\ncompile (2)\ngen.inits()
        thin.updater (2)\nupdate (50)\nset (z)\nset (k)\ndic.set()\nupdate (1500)\ncoda (*, 'coda')\nstats (*)
        dic.stats()\nhistory (*, 'history.odc')\nsave ('log.odc')\nsave ('log.txt')\nquit ()"""
    Path("script.txt").write_text(script)
    assert openbugs.main(["/par", "script.txt"]) == 0
    coda, log = read_coda("codaIndex.txt", "coda1.txt", "coda2.txt"), Path("log.txt").read_text()
    assert Path("codaIndex.txt").read_text().startswith("z\t1\t1500\n")
    assert list(coda) == ["z", "k[3]"] and coda["z"][1].shape == (2, 1500)
    assert float(table_under("Node statistics", log)[1][2]) == pytest.approx(0.8, abs=0.03)
    _, headings, *_, total = table_under("\nDIC", log)
    assert headings == ["", "Dbar", "Dhat", "pD", "DIC"]
    assert float(total[1]) == pytest.approx(-2 * (0.8 * np.log(0.8) + 0.2 * np.log(0.2)), abs=0.08)


def test_a_script_chooses_among_the_stored_draws(run):
    choice = "samplesBeg(5)\nsamplesEnd(15)\nsamplesThin(5)\nsamplesFirstChain(3)\nsamplesCoda(z, 'b')"
    run(openbugs, f"{BUGS_COIN}samplesSet(z)\nmodelUpdate(20)\nsamplesCoda(z, 'a')\n{choice}")
    every, chosen = (
        read_coda("aCODAindex.txt", "aCODAchain3.txt"),
        read_coda("bCODAindex.txt", "bCODAchain1.txt"),
    )
    assert chosen["z"][0] == [5, 10, 15] and (chosen["z"][1] == every["z"][1][:, 4:15:5]).all()


@pytest.fixture
def unconverged(monkeypatch):
    def sample(*arguments, **options):
        fit = dsl.sample(*arguments, **options)
        fit.record = replace(fit.record, converged=False, warnings=["The chains disagree about z."])
        fits.append(fit)
        return fit

    fits = []
    monkeypatch.setattr(chains, "sample", sample)
    return fits


def test_a_fit_that_has_not_converged_is_not_passed_off(run, unconverged, monkeypatch):
    script = JAGS_COIN + "monitor z\nupdate 10\ncoda *"
    said = run(jags, script, status=3)
    for stream in (said.out, said.err):
        assert "WARNING: NOT converged" in stream and "disagree about z" in stream
    assert " Adaptation incomplete" in said.out
    first_chain = unconverged[0]["z"][0]
    assert (np.loadtxt("CODAchain1.txt")[:, 1] == first_chain[np.arange(10) * len(first_chain) // 10]).all()
    assert (
        "NOT converged" in run(openbugs, BUGS_COIN + "samplesSet(z)\nmodelUpdate(9)\nsamplesStats(z)", 3).err
    )
    monkeypatch.setenv("DSL_ACCEPT_UNCONVERGED", "1")
    assert "NOT converged" in run(jags, script).err


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("model in y.txt", "y.txt, line 1"),
        ("\nmodel in gone.txt", "line 2: there is no file gone.txt"),
        ("data in coin.txt", "coin.txt"),
        ("update 10", "must be compiled before `update`"),
        ("frobnicate 3", "no command `frobnicate`"),
        ("run script", "levels of nesting"),
        ("model in normal.txt\ncompile, nchains(0)", "from 1 to a trillion, not 0"),
        (JAGS_COIN + "parameters in seed1.txt, chain(2)", "there is no chain 2"),
        (JAGS_COIN + "monitor z\nupdate 1e11\ncoda *", "the limit is"),
    ],
)
def test_a_fault_ends_the_script(run, script, words):
    said = run(jags, script + "\nupdate 0", status=1)
    assert "RUNTIME ERROR" in said.err and words in said.err
    assert "Updating 0" not in said.out and said.out.endswith("Deleting model\n")


@pytest.mark.skipif(os.name == "nt", reason="the launchers are shell scripts")
def test_the_folder_has_a_jags_that_checks_syntax_without_the_compiler():
    assert CliRunner().invoke(app, ["clients", "my tools"]).exit_code == 0
    script = 'load glm\nmodel in <"normal.txt">\ndata in <"dump.txt">\ndata in <"seed1.txt">\n\nexit\n'
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run("my tools/jags", input=script, capture_output=True, text=True, env=environment)
    assert done.returncode == 0 and "error" not in done.stdout.lower()
    assert done.stdout.split(" ")[:4] == ["Welcome", "to", "JAGS", "4.3.1"] and "not JAGS" in done.stdout
    assert "lark" in done.stderr and " jax" not in done.stderr and "dsl.backend" not in done.stderr


def test_another_jags_is_not_replaced(tmp_path):
    assert [CliRunner().invoke(app, ["clients", "."]).exit_code for _ in range(2)] == [0, 0]
    (real,) = (path for path in tmp_path.iterdir() if path.stem == "jags")
    real.write_text("the real one")
    assert "is not ours" in CliRunner().invoke(app, ["clients", "."]).output
    assert real.read_text() == "the real one"


R_SESSION = """
if (!requireNamespace("coda", quietly = TRUE)) quit(status = 77)
source("dsl.R")
model <- function() {
  for (g in 1:2) { z[g] ~ dbern(prior[g, 1]) }
  for (i in 1:4) { y[i] ~ dbern(0.2 + 0.6 * z[group[i]]) }
  s ~ dnorm(0, 1);T(0,)
}
data <- list(y = c(a = TRUE, b = TRUE, c = FALSE, d = NA), prior = data.frame(p = c(0.5, 0.5), q = 0),
             group = factor(c("young", "young", "old", "old"), c("young", "old")), note = "it's unused")
draws <- dsl_sample(model, data, c("z", "y[4]"), function() list(z = c(1, 0)),
                    chains = 2, draws = 3000, seed = 1, command = "./my dsl")
cat(class(draws), coda::nchain(draws), coda::niter(draws), coda::varnames(draws),
    colMeans(as.matrix(draws)), "\\n")
cat(tryCatch(dsl_sample("model { a ~ dnrom(0, 1) }", command = "./my dsl"), error = conditionMessage))
"""


@pytest.mark.skipif(not shutil.which("Rscript") or os.name == "nt", reason="needs R, and a shell")
def test_the_r_function():
    CliRunner().invoke(app, ["clients", "."])
    Path("my dsl").write_text(f'#!/bin/sh\nexec "{sys.executable}" -P -m dsl "$@"\n')
    Path("my dsl").chmod(0o755)
    done = subprocess.run(["Rscript", "-"], input=R_SESSION, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("needs R's coda")
    assert (done.returncode, done.stderr) == (0, "")
    summary, fault = done.stdout.split("\n", 1)
    assert summary.split()[:6] == ["mcmc.list", "2", "3000", "z[1]", "z[2]", "y[4]"]
    assert list(map(float, summary.split()[6:])) == pytest.approx([16 / 17, 0.2, 0.32], abs=0.025)
    assert "dnrom" in fault and "line 1" in fault
