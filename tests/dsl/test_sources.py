import pytest

from dsl.grammar.errors import Error
from dsl.grammar.parser import parse
from dsl.legacy.sources import Settings, gather

MODEL = "model {\n  for (i in 1:N) { y[i] ~ dnorm(mu, 1) }\n  mu ~ dnorm(0, 0.01)\n}\n"
FIXED_SIZE = MODEL.replace("1:N", "1:2")
DATA = "list(N = 2, y = c(1, 3))\n"
VALUES = {"N": 2, "y": [1, 3]}


@pytest.fixture
def write(tmp_path):
    def write_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        return [tmp_path / name for name in files]

    return write_files


def plain(files):
    return [{name: array.tolist() for name, array in file.values.items()} for file in files]


def test_a_text_that_holds_everything(write):
    text = f"""A model for two data points {{see p. 3}}

# My comment
{MODEL}
Data
list(N = 2)
y[]
1
3
END
Initial values  list(mu = 0)
list(mu = 1)

node mean sd
mu 2.0 0.7
"""
    project = gather(write({"all.txt": text.replace("\n", "\r\n")}))
    assert project.program == parse(MODEL)
    assert "# My comment" in project.program.source.text
    assert project.program.model[0].span.line == 5
    assert plain(project.data) == [{"N": 2}, {"y": [1, 3]}]
    assert plain(project.inits) == [{"mu": 0}, {"mu": 1}]


def test_the_graph_sorts_lists_without_headings(write):
    project = gather(write({"a.txt": FIXED_SIZE + "list(mu = 5)\nlist(y = c(1, 3))"}))
    assert (plain(project.data), plain(project.inits)) == ([{"y": [1, 3]}], [{"mu": 5}])


def test_starting_values_may_fill_the_gaps_in_the_data(write):
    project = gather(write({"a.txt": MODEL + "list(N = 2, y = c(1, NA))\nlist(mu = 5, y = c(NA, 2))"}))
    assert [sorted(file.values) for file in project.inits] == [["mu", "y"]]


def test_a_jags_model_keeps_its_declarations_and_data_block(write):
    model = "var y[N];\ndata { z <- 1 }\n" + MODEL
    project = gather(write({"a.txt": f'Title\n{model}\n"N" <- 2\ny <- c(1,\n 3)\n'}))
    assert project.program == parse(model)
    assert plain(project.data) == [{"N": 2}, {"y": [1, 3]}]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (FIXED_SIZE + "list(y = c(1, 3), mu = 0)", "could be data or starting values"),
        (MODEL + DATA + "list(N = 2, y = c(1, NA))", "two versions of y"),
        (MODEL + FIXED_SIZE, "2 different models"),
        (DATA, "no model"),
        ("model { a ~ dexp(1) }\n b ~ dexp(a)\n}\n" + DATA, "one too many"),
        ("model { for (i in 1:2) { a[i] ~ dexp(1) }\n" + DATA, "never closed"),
        (MODEL + "\nlist(N = 2, y = c(1 3))", "a.txt, line 6"),
    ],
)
def test_unclear_documents_are_refused(write, text, words):
    with pytest.raises(Error, match=words):
        gather(write({"a.txt": text}))


def test_a_statement_outside_the_model_is_pointed_out(write):
    project = gather(write({"a.txt": MODEL + "tau ~ dgamma(1, 1)\n" + DATA}))
    assert "a.txt, line 5: this statement stands outside the model" in str(project.notes[0])


def test_a_folder_without_a_script(write, tmp_path):
    inits = {f"inits{chain}.txt": f"list(mu = {chain})" for chain in (10, 2)}
    extras = {"README": "Ask Ann, or Bob.", "plots.R": "library(coda)\nx <- read.coda(a)\nplot(x)"}
    write({"m.bug": MODEL, "obs.csv": "y\n1\n3\n", "n.txt": "list(N = 2)", **inits, **extras})
    project = gather(tmp_path)
    assert plain(project.data) == [{"N": 2}, {"y": [1, 3]}]
    assert plain(project.inits) == [{"mu": 2}, {"mu": 10}]


def test_a_faulty_data_file_in_a_folder_is_not_skipped(write, tmp_path):
    write({"m.bug": FIXED_SIZE, "obs.txt": "list(y = c(1, 3)"})
    with pytest.raises(Error, match=r"obs\.txt"):
        gather(tmp_path)


SCRIPTS = {
    "winbugs": """display('log')
        check('C:/My Files (old)/M.txt')  # moved since
        data('C:\\work\\in\\d')
        compile(2)
        inits(1, 'i.txt')
        update(500)
        set(mu)
        set(y[1:2])
        thin.updater(5)
        dic.set()
        update(200)""",
    "openbugs": """modelSetWD("in"); modelCheck("../m.txt")
        modelData("d.txt")
        modelCompile(numChains = 2)
        modelInits("../i.txt", 1)
        modelUpdate(100, 5)
        samplesSet(c("mu", "y"))

        dicSet()

        modelUpdate(200, 5)""",
    "jags": """/* A test */ model in m.txt
        data in "in/d.txt"
        compile, nchains(2)
        parameters in i.txt, chain(1)
        adapt 100
        update 400, by(50)
        monitor mu, thin(5)
        monitor y[1], thin(5) type(trace)
        update 1000
        samplers to s.txt""",
}


@pytest.mark.parametrize("kind", SCRIPTS)
def test_scripts(write, tmp_path, kind):
    files = {"m.txt": MODEL, "in/d.txt": DATA, "i.txt": "list(mu = 4)", "unused.txt": FIXED_SIZE}
    write({"script.txt": SCRIPTS[kind], **files})
    project = gather(tmp_path)
    assert project.program == parse(MODEL)
    assert (plain(project.data), plain(project.inits)) == ([VALUES], [{"mu": 4}])
    assert project.settings == Settings(2, 500, 1000, 5, ["mu", "y"])
    assert project.dialect == ("jags" if kind == "jags" else "winbugs")
    (note,) = project.notes
    assert note.span.line == (8 if kind == "openbugs" else 10)


def test_a_script_whose_data_are_gone(write):
    with pytest.raises(Error, match=r"line 2: there is no file d\.txt"):
        gather(write({"s.txt": "check('m.txt')\ndata('c:/d.txt')", "m.txt": MODEL})[0])


R_FILES = {
    "R2WinBUGS": f"""model <- function() {MODEL[5:].replace("0.01)", "0.01)  # it's vague")}
        y <- c(1, 3); N <- length(y); half <- y[1] / 2
        data <- list("y", "N")
        inits <- function() list(mu = 4)
        fit <- bugs(data, inits, c("mu"), model, n.chains = 2, n.iter = 1500, n.burn = 500, n.thin = 5)""",
    "sink": f"""sink("other.txt")
        cat("{FIXED_SIZE}", fill = TRUE)
        sink()
        sink("m.txt")
        cat("{MODEL}", fill = TRUE)
        sink()
        ni <- 1500 ; nt = 5
        fit <- jagsUI::jags(list(N = 2, y = c(1, 3)), list(list(mu = 4, z = rnorm(1))), "mu", "m.txt",
                            n.chains = 2, n.iter = ni, n.burnin = 500, n.thin = nt)""",
    "rjags": f"""text = '{MODEL}'
        writeLines(text, con = "temp.txt")
        y <-
          c(1, 3)
        m <- jags.model("temp.txt", data = list(y = y, N = 2), inits = list(mu = 4), n.chains = 2)
        update(m, n.iter = 500)
        watch <- c("mu")
        draws <- coda.samples(m, watch, 1000, thin = 5)""",
}


@pytest.mark.parametrize("kind", R_FILES)
def test_r_files(write, kind):
    project = gather(write({"fit.R": R_FILES[kind]}))
    assert project.program == parse(MODEL)
    assert (plain(project.data), plain(project.inits)) == ([VALUES], [{"mu": 4}])
    assert project.settings == Settings(2, 500, 1000, 5, ["mu"])


def test_r_matrices_are_filled_by_columns(write):
    code = 'Y <- matrix(1:6, 2)\nZ <- Y\nbugs(list(Y = Z, N = ncol(Y)), model.file = "m.txt")'
    project = gather(write({"fit.R": code, "m.txt": MODEL})[0])
    assert plain(project.data) == [{"Y": [[1, 3, 5], [2, 4, 6]], "N": 3}]


@pytest.mark.parametrize(
    "change",
    [
        "y <- log(y)",
        "y <- y * 2",
        "y %<>% log",
        "length(y) <- 1",
        "1 -> length(y)",
        "z <- c(1, y[1] <- 0)",
        "if ((y = 1) > 0) z <- 1",
        "rm('y')",
        "y <- c(7, 8) %>% log",
        "y <- c(7, 8) |>\n log()",
        "y <- c(a, 1)",
        "y <- 1:2 + 1",
        "data.table::setattr(y, 'dim', 2)",
        "`y` <- f()",
        "'y' = f()",
        "f() -> 'y'",
        "assign(name, 1)",
        "if (a) { z <- 1 } else y <- 1:2",
        "if (a) {\n z <- 1\n} else {\n y <- 1:2\n}",
        "f <- function() y <<- 1:2\ny <- c(7, 8)\nf()",
        "for (y in 1:2) z <- 1",
        "y <- y -\n 1",
        "y <- c('a', 'bb')",
        "T <- f()\ny <- c(T, T)",
        "y[2] <- NA",
        "y[c(1,\n 2)] = 0",
        "for (i in 1:2) {\n y[i] = 0\n}",
        "if (a) y <- 1:2",
        "if (a)\n y <- 1:2",
        "is.na(y) <- 1",
        "c(5, 6) -> y",
        "z <- y <- 1:2",
        "f <- function() y <<- 1:2\nf()",
        "load('new.RData')",
    ],
)
def test_data_that_r_computes_must_come_from_another_file(write, change):
    code = f'y <- c(7, 8)\n{change}\nbugs(list(N = 2, y = y), model.file = "m.txt")'
    script, _, values = write({"fit.R": code, "m.txt": MODEL, "y.txt": "list(y = c(1, 3))"})
    with pytest.raises(Error, match="only running this R file would give y"):
        gather(script)
    assert plain(gather([script, values]).data) == [{"N": 2}, {"y": [1, 3]}]


@pytest.mark.parametrize(
    "wrapper",
    [
        "for (i in 1:2) { y <- f(i)\n RUN }",
        "for (i in 1:2) { RUN\n y <- f(i) }",
        "fit <- function(y) RUN",
        "fit <- function(y = 1) {\nRUN }",
        "fit <- function() RUN\ny <- f()\nfit()",
        "with(other, RUN)",
    ],
)
def test_a_run_inside_a_loop_or_function_has_data_of_its_own(write, wrapper):
    code = "y <- c(7, 8)\n" + wrapper.replace("RUN", 'bugs(list(N = 2, y = y), model.file = "m.txt")')
    with pytest.raises(Error, match="only running this R file would give y"):
        gather(write({"fit.R": code, "m.txt": MODEL})[0])


def test_a_model_that_r_pastes_together_is_refused(write):
    code = (
        'm <- paste("model { a ~ dnorm(0, 1) }", extra)\nm <- sub("1", "9", m)\njags.model(textConnection(m))'
    )
    with pytest.raises(Error, match="only running"):
        gather(write({"fit.R": code}))


def test_a_short_burn_in_is_no_warm_up(write):
    script = "check('m.txt')\ncompile(1)\nupdate(1)\nset(mu)\nupdate(999)"
    project = gather(write({"s.txt": script, "m.txt": MODEL}))
    assert project.sample_options() == {"chains": 1, "monitor": ["mu"]}


@pytest.mark.parametrize(
    "run",
    [
        "check(\u2018m.bug\u2019)\ndata('Ann\u2019s \u2013 1.txt')\ncom\u00adpile(\u200b3)",
        'model\u00a0in \u201cm.bug\u201d\ndata in "Ann\u2019s \u2013 1.txt"\ncompile,\u00a0nchains(\u200b3)',
        "d <\u2212 list(N = 2, y = c(1, 3))\njags.model(\u201cm.bug\u201d, d, n.chains = 3)",
    ],
)
def test_scripts_pasted_from_a_word_processor(write, run):
    *_, script = write({"m.bug": MODEL, "Ann\u2019s \u2013 1.txt": DATA, "run.txt": run})
    project = gather(script)
    assert plain(project.data) == [VALUES] and project.settings.chains == 3
