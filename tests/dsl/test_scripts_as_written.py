"""Scripts, R files and MATLAB files as people keep them: moved, with several models, with computed paths."""

import pytest
from scipy import stats

import dsl
from dsl.grammar.errors import Source
from dsl.grammar.parser import parse
from dsl.legacy.sources import Settings, gather, gather_each
from dsl.legacy.sources.r_code import read_r_code

MODEL = "model {\n  for (i in 1:2) { y[i] ~ dnorm(mu, 1) }\n  mu ~ dnorm(0, 0.01)\n}\n"
OTHER = MODEL.replace("0.01", "4")
ONES, TWOS = "list(y = c(1, 1))", "list(y = c(2, 2))"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).write_text(text)

    return write_files


def values(files):
    return {name: array.tolist() for file in files for name, array in file.values.items()}


def script(model, data):
    return f"check('{model}')\ndata('{data}')\ncompile(1)\n"


@pytest.mark.parametrize(
    ("model", "data"),
    [
        ("C:/me/model.txt", "C:/me/exp2/data.txt"),
        ("model.txt", "EXP2\\Data"),
        ("p/model.txt", "p/exp2/data.txt"),
    ],
)
def test_folders_are_found_in_any_letter_case(write, model, data):
    write({"p/s.txt": script(model, data), "p/model.txt": MODEL, "p/data.txt": ONES, "p/Exp2/data.txt": TWOS})
    assert values(gather("p/s.txt").data) == {"y": [2, 2]}


@pytest.mark.parametrize(
    ("model", "data"),
    [
        ("C:/me/model.txt", "C:/me/exp2/data.txt"),
        ("C:/me/models/m.txt", "C:/me/exp2/data.txt"),
        ("C:/me/exp1/model.txt", "C:/me/exp2/data.txt"),
        ("model.txt", "exp2/data.txt"),
        ("model.txt", "../exp2/data.txt"),
    ],
)
def test_a_missing_file_is_not_replaced_by_a_namesake(write, model, data):
    write({"s.txt": script(model, data), "model.txt": MODEL, "models/m.txt": MODEL, "data.txt": ONES})
    with pytest.raises(dsl.Error, match=r"line 2: there is no file .*exp2/data\.txt"):
        gather(".")
    assert values(gather(["s.txt", "data.txt"]).data) == {"y": [1, 1]}


def test_a_file_outside_the_project_is_named(write):
    write({"p/s.txt": script("model.txt", "../other.txt"), "p/model.txt": MODEL, "other.txt": ONES})
    assert "other.txt is read, from outside the script's folder" in str(dsl.convert("p", "new"))


@pytest.mark.parametrize("overwrite", [False, True])
def test_sources_are_never_overwritten(write, tmp_path, overwrite):
    data = "y <- c(1, 2)\nage <- c(30, 41)\n"
    write({"m.bug": MODEL, "data.R": data})
    with pytest.raises(dsl.Error, match=r"would replace the input .*data\.R"):
        dsl.convert(".", tmp_path, to="jags", overwrite=overwrite)
    assert (tmp_path / "data.R").read_text() == data and not (tmp_path / "model.bug").exists()


def test_jags_reads_files_in_turn_and_fills_the_chain_that_is_named(write):
    commands = """model in m.bug
        data in ones.R
        data in twos.R
        compile, nchains(3)
        parameters in all.R
        parameters in a.R, chain(3)
        parameters in b.R, chain(3)"""
    files = {"ones.R": "y <- c(1, 1)\nk <- 5", "twos.R": "y <- c(2, 2)", "all.R": "mu <- 0"}
    write({"s.cmd": commands, "m.bug": MODEL, "a.R": "mu <- 3", "b.R": "z <- 4", **files})
    project = gather("s.cmd")
    assert values(project.data) == {"y": [2, 2], "k": 5}
    assert [values([file]) for file in project.inits] == [{"mu": 0}, {"mu": 0}, {"mu": 3, "z": 4}]


SEVERAL = {
    "s.txt": script("a.txt", "ones.txt") + script("b.txt", "twos.txt") + script("a.txt", "ones.txt"),
    "s.cmd": "data in ones.txt\nmodel in a.txt\ncompile\nmodel clear\n"
    "model in b.txt\ndata in twos.txt\ncompile",
    "s.R": f"""cat(file = "a.txt", "{MODEL}")
        d <- list(y = c(1, 1))
        first <- jagsUI::jags(d, NULL, "mu", "a.txt")
        b <- function() {OTHER[5:]}
        d <- list(y = c(2, 2))
        second <- R2jags::jags(d, model.file = b)
        second <- autojags(second)""",
}


@pytest.mark.parametrize("name", SEVERAL)
def test_each_model_of_a_script_is_converted(write, tmp_path, name):
    write({name: SEVERAL[name], "a.txt": MODEL, "b.txt": OTHER, "ones.txt": ONES, "twos.txt": TWOS})
    report = dsl.convert(name, "new")
    assert list(report.parts) == ["a", "b"] and not report.faults
    for folder, model, y in (("a", MODEL, 1), ("b", OTHER, 2)):
        assert parse((tmp_path / "new" / folder / "model.bug").read_text()) == parse(model)
        assert dsl.read_data(f"new/{folder}/data.json")["y"].tolist() == [y, y]
    first = gather(name)
    assert first.program == parse(MODEL) and "has 2 models" in str(first.notes[-1])


def test_one_bad_model_does_not_cost_the_others(write):
    write({"s.R": f'library(rjags)\nbad <- "model {{ a ~ }}"\ngood <- "{MODEL}"\n'})
    report = dsl.convert("s.R", "new")
    assert list(report.parts) == ["good"] and "bad is NOT converted" in str(report)
    with pytest.raises(dsl.Error, match="2 different models"):
        gather("s.R")


@pytest.mark.parametrize(
    "path",
    [
        'here::here("code", "models", "m.txt")',
        'here("code/models/m.txt")',
        'file.path("models", "m.txt")',
        'file.path(getwd(), "models", "m.txt")',
        'file.path(Sys.getenv("HOME"), "models", "m.txt")',
        'paste0(folder, "/m.txt")',
        '"models\\\\m.txt"',
    ],
)
def test_a_model_file_named_in_parts(write, path):
    code = f'folder <- "models"\nfile <- {path}\njags.model(file, list(y = c(1, 1)))'
    write({"study.Rproj": "", "code/s.R": code, "code/models/m.txt": MODEL, "code/m.txt": OTHER})
    assert gather("code/s.R").program == parse(MODEL)


def test_the_working_folder_is_followed(write):
    write({"s.R": 'setwd("exp2")\njags.model("m.txt")', "exp2/m.txt": MODEL, "m.txt": OTHER})
    assert gather("s.R").program == parse(MODEL)


def test_bounds_in_an_r_function(write):
    write({"s.R": "m <- function() {\n s ~ dnorm(0, 1);T(0,)\n y ~ dnorm(0, s)\n}\njags(model = m)"})
    assert gather("s.R").program == parse("model { s ~ dnorm(0, 1) T(0,)  y ~ dnorm(0, s) }")


@pytest.mark.parametrize(
    "code",
    [
        f'cat("{MODEL}", extra, file = "m.txt")',
        f'cat("{MODEL}", file = "m.txt")\ncat(more, file = "m.txt", append = TRUE)',
        f'writeLines(sprintf("{MODEL}", 1), "m.txt")',
    ],
)
def test_a_file_that_r_puts_together_is_not_taken_from_an_earlier_run(write, code):
    write({"s.R": code + '\njags.model("m.txt")', "m.txt": OTHER})
    with pytest.raises(dsl.Error, match="only running this R file would give the model"):
        gather("s.R")


def test_a_run_that_is_timed(write):
    write({"s.R": f'm <- "{MODEL}"\ny <- c(1, 1)\nsystem.time(fit <- run.jags(m, "mu", list(y = y)))'})
    assert values(gather("s.R").data) == {"y": [1, 1]}


def test_the_arguments_of_r2openbugs(write):
    write({"s.R": 'bugs(list(y = c(1, 1)), NULL, "mu", 3000, "m.txt", 2, 500)', "m.txt": MODEL})
    assert gather("s.R").settings == Settings(2, 500, 2500, None, ["mu"])


def test_data_that_runjags_looks_up_are_missed(write):
    write({"s.R": f'y <- f()\nrun.jags("{MODEL}#data# y")'})
    with pytest.raises(dsl.Error, match="only running this R file would give the data"):
        gather("s.R")


MATLAB = """clear; % it's a driver
nchains = 3; nburnin = 1e3;
y = load('y.dat')';
datastruct = struct('y', y');
plot(y)
[samples, stats] = matjags( ...
    datastruct, ...  % the data
    fullfile(pwd, 'm.txt'), init0, 'nchains', nchains, 'nburnin', nburnin, ...
    'nsamples', 500, 'thin', 2, 'monitorparams', {'mu'});
"""


def test_a_matlab_driver(write):
    write({"fit.m": MATLAB, "m.txt": MODEL, "y.txt": ONES})
    with pytest.raises(dsl.Error, match=r"(?s)only running this MATLAB file would give the data.*-struct"):
        dsl.compile("fit.m")
    project = gather(["fit.m", "y.txt"])
    assert (project.program, project.dialect) == (parse(MODEL), "jags")
    assert project.settings == Settings(3, 1000, 1000, 2, ["mu"])


def test_a_model_in_a_cell_array(write):
    lines = "\n".join(f"  '{line}'" for line in MODEL.splitlines())
    write({"fit.m": f"model = {{\n{lines}\n}};\ncallbayes('jags', 'model', model, 'data', d)"})
    (project,) = gather_each("fit.m").values()
    assert project.program == parse(MODEL) and project.program.model[0].span.line == 3


NIMBLE = """library(nimble)
wide <- nimbleCode({
  for (i in 1:N) y[i] ~ dnorm(mu, sd = 2)  # it's wide
  mu ~ dnorm(0, var = 4)
})
narrow <- nimble::nimbleCode({ mu ~ dnorm(0, 100) })
y <- c(1, 3)
built <- nimbleModel(wide, constants = list(N = length(y)), data = list(y = y))
draws <- nimbleMCMC(model = built, niter = 1000)
"""


def test_nimble_blocks_are_found_with_their_data():
    wide, narrow = read_r_code(Source("s.R", NIMBLE))
    assert (wide.name, values(wide.data), wide.computed) == ("wide", {"N": 2, "y": [1, 3]}, {})
    assert wide.models[0].text == "\n" + NIMBLE[NIMBLE.index("nimbleCode") : NIMBLE.index("\nnarrow")]
    assert (narrow.name, narrow.models[0].text.strip()) == ("narrow", "nimbleCode({ mu ~ dnorm(0, 100) })")
    later, _ = read_r_code(Source("s.R", NIMBLE + "built$setData(more)"))
    assert list(later.computed) == [""]


@pytest.mark.parametrize("to", ["dsl", "jags"])
def test_a_nimble_script_is_converted(write, to):
    write({"s.R": NIMBLE})
    report = dsl.convert("s.R", "new", to=to)
    assert list(report.parts) == ["wide", "narrow"]
    converted = dsl.compile("new/wide/model.bug", {"N": 2, "y": [1, 3]}, dialect="jags")
    exact = stats.norm.logpdf([1, 3], 0.5, 2).sum() + stats.norm.logpdf(0.5, 0, 2)
    assert converted.log_density({"mu": 0.5}) == pytest.approx(exact)


def test_a_nimble_model_keeps_its_meaning_without_its_data(write):
    write({"s.R": NIMBLE.replace("c(1, 3)", "scan()")})
    assert "the data are missing" in str(dsl.convert("s.R", "new"))
    converted = dsl.compile("new/wide/model.bug", {"N": 1, "y": [1]})
    assert converted.log_density({"mu": 0}) == pytest.approx(stats.norm.logpdf([1, 0], 0, 2).sum())
