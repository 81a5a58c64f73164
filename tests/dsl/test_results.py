"""Names, expressions, summaries, ArviZ's groups and predictive checks, on draws of a known posterior."""

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import dsl
from dsl.backend.sampling.draws import Draws, Source
from dsl.results import layout, result
from dsl.results.nodes import Nodes
from dsl.results.summary import as_text

MODEL = """model {
  for (c in 1:2) { mu[c] ~ dnorm(0, 1)
    for (p in 1:3) { v[p, c] ~ dnorm(mu[c], 1) } }
  for (i in 1:60) { y[i] ~ dnorm(v[who[i], cond[i]], 1) }
  for (c in 2:2) { gap[c] <- mu[c] - mu[c - 1] }
}"""
TABLE = pd.DataFrame(
    {
        "who": np.repeat(["Ann", "b 2", "mu"], 20),
        "cond": ["easy", "hard"] * 30,
        "trial": np.tile(np.arange(20), 3),
        "y": np.append(np.nan, np.random.default_rng(0).normal(size=59)),
    }
)
WHO, COND = np.repeat([0, 1, 2], 20), np.tile([0, 1], 30)


def fit_of(text, data, draws=500, spread=1.0):
    """Every unknown is normal about 0."""
    model = dsl.compile(text, data)
    values = spread * np.random.default_rng(1).normal(size=(2 * draws, len(model.bound.unknowns)))
    source = Source(model.bound.unknowns, values.view)
    return dsl.Fit(model, Draws(model.bound, (2, draws), [source]), [], None, 1, {})


@pytest.fixture(scope="module")
def fit():
    return fit_of(MODEL, TABLE)


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ('mu["hard"] - mu["easy"]', lambda mu, v: mu[..., 1] - mu[..., 0]),
        ("mu[hard] > 0", lambda mu, v: mu[..., 1] > 0),
        ("v['b 2', ] - mu", lambda mu, v: v[..., 1, :] - mu),
        ('v[1:2, "hard"]', lambda mu, v: v[..., :2, 1]),
        ("mean(exp(v[, 2] - v[, 1]))", lambda mu, v: np.exp(v[..., 1] - v[..., 0]).mean(axis=-1)),
        ("mu[1 + (mu[1] > 0)]", lambda mu, v: np.where(mu[..., 0] > 0, mu[..., 1], mu[..., 0])),
        ("mu[cond[2]] * trial[3]", lambda mu, v: 2 * mu[..., 1]),
        ("gap > 0", lambda mu, v: np.where([False, True], mu[..., 1:] > mu[..., :1], np.nan)),
    ],
)
def test_expressions_and_labels(fit, key, expected):
    np.testing.assert_allclose(fit[key], expected(fit["mu"], fit["v"]))


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ('mu["herd"]', 'no label "herd"(.|\n)*Did you mean hard'),
        ('y["easy"]', "has no labels"),
        ("v[mu, 1]", "both a label and a node"),
        ('v["easy", "Ann"]', 'no label "easy"'),
        ("mu[2] - mo[1]", "no node called mo"),
        ("mu[3] - 1", "has only 2"),
        ("sum(gap)", r"gap\[1\] is used, but no statement defines it"),
        ("mu - v[, 1]", "operator -"),
        ("__import__('os')", "line 1"),
    ],
)
def test_a_bad_expression_is_explained(fit, key, words):
    assert key not in fit
    with pytest.raises(dsl.Error, match=words):
        fit[key]


def test_reading_changes_no_shared_graph_and_no_kept_value(fit):
    graph = fit.model.bound.graph
    before = graph.size, len(graph.nodes), set(fit.model.bound.variables)
    fit.summary("deviance", "mu[1] * trial[2]"), fit.to_datatree(), fit.check("y > 0")
    assert (graph.size, len(graph.nodes), set(fit.model.bound.variables)) == before
    fit["deviance"][:] = 0
    assert fit["deviance"].all()


@pytest.mark.parametrize(
    ("body", "element", "label"),
    [
        ("y[i] ~ dnorm(b[2, g[i]], 1)", "b[2,1]", "2, p"),
        ("y[i] ~ dnorm(b[g[i], h[i]], 1)", "b[2,1]", "q, r"),
        ("y[i] ~ dnorm(b[3 - g[i], 1], 1)", "b[1,1]", ""),
        ("g[i] ~ dcat(b[1, ])", "b[1,2]", "1, q"),
    ],
)
def test_labels_follow_subscripts_only_where_they_are_sure(body, element, label):
    text = f"model {{ for (i in 1:2) {{ {body}  for (j in 1:2) {{ b[i, j] ~ dexp(1) }} }} }}"
    model = dsl.compile(text, pd.DataFrame({"g": ["p", "q"], "h": ["r", "s"], "y": [1, 2]}))
    assert Nodes(model.bound, model.roles).find(element).element_labels() == [label]


def test_summary_has_any_interval_the_hdi_and_a_probability(fit):
    key, draws = "exp(mu[1])", np.exp(fit["mu[1]"])
    row = fit.summary(key, interval=0.89, above=1).loc[key]
    np.testing.assert_allclose(row[["5.5%", "50%", "94.5%"]], np.quantile(draws, [0.055, 0.5, 0.945]))
    assert row["P(>1)"] == (draws > 1).mean()
    row = fit.summary(key, interval=0.8, hdi=True).loc[key]
    np.testing.assert_allclose(row[["hdi80_low", "hdi80_high"]], array_stats.hdi(draws.ravel(), 0.8))
    for options in ({"interval": 95}, {"hdi": 0.9}, {"above": True}):
        with pytest.raises(dsl.Error, match=next(iter(options))):
            fit.summary(**options)


def test_a_contrast_keeps_its_labels(fit):
    table = fit.summary('v[, "hard"] - v[, "easy"]', 'mu["hard"]', "mu[2]", "sort(v[, 1])")
    assert table["label"].tolist() == ["Ann", "b 2", "mu", "hard", "", "", ""]
    assert table.index[[1, 3]].tolist() == ['(v[, "hard"] - v[, "easy"])[2]', "mu[2]"]


def test_summaries_round_evenly():
    table = pd.DataFrame(
        {
            "mean": [0.5, -1e-5, 0.00123, 14520.44, 2e12],
            "sd": [0.25, 1, 0.00045, 2000, 1e11],
            "r_hat": [1, 1.0104, np.nan, 1, 1],
        }
    )
    assert as_text(table).to_numpy().tolist() == [
        ["0.500", "0.250", "1.000"],
        ["0.000", "1.000", "1.010"],
        ["0.00123", "0.00045", "-"],
        ["14520", "2000", "1.000"],
        ["2.000e+12", "1.000e+11", "1.000"],
    ]


def test_a_summary_in_chunks_is_the_same_and_is_kept(fit, monkeypatch):
    key, again = "v[who, 1] + 1", fit_of(MODEL, TABLE)
    whole = fit.summary(key)
    monkeypatch.setattr(result, "CHUNK_VALUES", 2000)
    pd.testing.assert_frame_equal(again.summary(key), whole)
    np.testing.assert_allclose(whole["mean"], fit["v"].mean(axis=(0, 1))[WHO, 0] + 1)
    monkeypatch.setattr(again, "read", None)
    pd.testing.assert_frame_equal(again.summary(key), whole)


def test_a_large_parameter_is_listed_and_what_is_left_out_is_named(tmp_path):
    text = "model { for (i in 1:10001) { a[i] ~ dnorm(0, 1)  m[i] <- 2 * a[i]  y[i] ~ dnorm(m[i], 1) } }"
    large = fit_of(text, {"y": np.zeros(10001)}, draws=4)
    assert (large.names, large.left_out) == (["a", "deviance"], ["m"])
    assert len(large.summary()) == 10002 and "Left out for their size: m." in repr(large.summary())
    with pytest.warns(UserWarning, match="Left out for their size: m"):
        assert "a[10001]" in large.to_csv(tmp_path / "draws.csv").read_text()
    assert "m[10001]" in large.to_coda(tmp_path, "m")[0].read_text()


def test_variables_share_the_dimensions_of_their_plates(fit):
    tree = fit.to_datatree()
    posterior = tree["posterior"]
    assert (posterior["v"] - posterior["mu"]).dims == ("chain", "draw", "who", "cond")
    assert np.array_equal(posterior["v"].sel(who="b 2", cond="hard"), fit["v[2,2]"])
    assert "y" not in posterior and np.array_equal(posterior["y_missing"][..., 0], fit["y[1]"])
    assert tree["constant_data"]["who"].dims == tree["observed_data"]["y"].dims == ("i_dim",)


@pytest.mark.parametrize(
    ("body", "dimensions"),
    [
        ("for (i in 1:N) { for (j in 1:N) { a[i, j] ~ dexp(1) } }", {"a": ("i_dim", "i_2")}),
        (
            "for (i in 1:N) { a[i] ~ dexp(1) }  for (j in 1:N) { b[j] ~ dexp(1) }",
            {"a": ("i_dim",), "b": ("i_dim",)},
        ),
        (
            "for (i in 1:2) { a[i] ~ dexp(1) }  for (i in 1:2) { b[i] ~ dexp(1) }",
            {"a": ("i_dim",), "b": ("i_2",)},
        ),
        (
            "a[1] ~ dexp(1)  for (t in 1:N) { a[t + 1] ~ dexp(a[t])  b[t] <- a[t] }",
            {"a": ("t_dim",), "b": ("t_2",)},
        ),
        (
            "for (k in 1:2) { a[k] ~ dexp(1)  b[k] ~ dexp(1) }  c <- a[g[1]] + b[1]",
            {"a": ("g_dim",), "b": ("k_dim",)},
        ),
        ("for (draw in 1:2) { a[draw] ~ dexp(1) }  draw_2 ~ dexp(1)", {"a": ("draw_2",), "draw_2_": ()}),
    ],
)
def test_only_axes_over_the_same_things_share_a_dimension(body, dimensions):
    posterior = fit_of(f"model {{ {body} }}", {"N": 2, "g": ["p", "q"]}, draws=2).to_datatree()["posterior"]
    assert {name: posterior[name].dims[2:] for name in dimensions} == dimensions


def test_log_likelihood_and_replicates_are_there_unless_declined(fit):
    tree, means = fit.to_datatree(), fit["v"][..., WHO, COND]
    logs = tree["log_likelihood"]["y"]
    np.testing.assert_allclose(logs, stats.norm.logpdf(TABLE["y"], means)[..., 1:])
    assert logs["i_dim"].to_numpy().tolist() == list(range(2, 61))
    errors = (tree["posterior_predictive"]["y"] - means)[..., 1:]
    assert stats.kstest(errors.to_numpy().ravel(), "norm").pvalue > 0.001
    declined = fit.to_datatree(log_likelihood=False, posterior_predictive=False)
    assert set(tree.children) - set(declined.children) == {"log_likelihood", "posterior_predictive"}


def test_large_groups_are_whole_only_if_asked_for(fit, monkeypatch):
    monkeypatch.setattr(layout, "MOST_UNASKED_LIKELIHOODS", 1000)
    monkeypatch.setattr(layout, "UNASKED_REPLICATED_VALUES", 20_000)
    with pytest.warns(UserWarning, match="log_likelihood=True"):
        tree = fit.to_datatree()
    replicated = tree["posterior_predictive"]["y"]
    errors = replicated - fit["v"][:, replicated["draw"]][..., WHO, COND]
    assert replicated.sizes["draw"] == 167 and float(errors[..., 1:].std()) == pytest.approx(1, abs=0.02)
    tree = fit.to_datatree(log_likelihood=True, posterior_predictive=True)
    assert tree["log_likelihood"].sizes["draw"] == tree["posterior_predictive"].sizes["draw"] == 500


def test_log_likelihoods_of_vectors_and_of_arrays_with_gaps():
    text = """model { for (k in 1:2) { m[k] ~ dnorm(0, 1) }
      for (i in 1:3) { x[i, 1:2] ~ dmnorm(m[], P[,])  for (k in 1:2) { y[i, k] ~ dnorm(m[k], 1) } } }"""
    x, y = np.arange(6).reshape(3, 2), np.array([[1, 2], [np.nan, 3], [4, 5]])
    fit = fit_of(text, {"x": x, "y": y, "P": np.eye(2)}, draws=3)
    logs, means = fit.to_datatree()["log_likelihood"], fit["m"][:, :, None]
    np.testing.assert_allclose(logs["x"], stats.norm.logpdf(x, means).sum(axis=-1))
    np.testing.assert_allclose(logs["y"], stats.norm.logpdf(y, means)[:, :, ~np.isnan(y)])
    assert logs["x"].dims[2:] == ("i_dim",) and logs["y"]["y_observation"][2] == "y[2,2]"


@pytest.fixture(scope="module")
def standard():
    """Its replicates are standard normal."""
    return fit_of(MODEL, TABLE, draws=2000, spread=0)


def test_checks_by_group_have_the_exact_p_values(standard):
    table, seen = standard.check(by=["who", "cond"]), TABLE.groupby(["who", "cond"])["y"]
    errors = seen.count() ** -0.5
    assert table.index.droplevel("statistic").equals(errors.index)
    np.testing.assert_allclose(table["observed"], seen.mean())
    np.testing.assert_allclose(table["p"], stats.norm.sf(seen.mean() / errors), atol=0.03)
    np.testing.assert_allclose(table["97.5%"], 1.96 * errors, rtol=0.1)


def test_each_replicate_is_split_by_its_own_responses(standard):
    table, y = standard.check("abs(y)", ["share", 0.5, max], response="y > 1"), TABLE["y"].dropna()
    expected = [(y > 1).mean(), y[y > 1].median(), y.max()]
    np.testing.assert_allclose(table.loc[1, "observed"], expected)
    exact = [stats.norm.sf(1), stats.norm.isf(stats.norm.sf(1) / 2)]
    np.testing.assert_allclose(table.loc[1, "predicted"].iloc[:2], exact, rtol=0.03)


def test_residuals_are_compared_draw_by_draw(fit):
    key = "(y[2:20] - v[1, cond[2:20]])^2"
    totals = ((TABLE["y"].to_numpy() - fit["v"][..., WHO, COND])[..., 1:20] ** 2).sum(axis=-1)
    row = fit.check(key, "sum").loc["sum"]
    assert row["observed"] == pytest.approx(totals.mean())
    assert row["p"] == pytest.approx(stats.chi2(19).sf(totals).mean(), abs=0.03)


def test_groups_come_from_expressions_arrays_and_axes(standard):
    late = TABLE["trial"] > 9
    expected = TABLE["y"].groupby(late).mean()
    for by in ("trial > 9", late, np.where(late, "late", "early")):
        np.testing.assert_allclose(standard.check(by=by)["observed"], expected)
    text = "model { m ~ dnorm(0, 1)  for (p in 1:2) { for (t in 1:n[p]) { y[p, t] ~ dnorm(m, 1) } } }"
    ragged = fit_of(text, {"y": [[1, -2, None], [3, 4, 8]], "n": [2, 3], "sex": ["m", "f"]}, draws=10)
    assert ragged.check("abs(y)", by="p")["observed"].tolist() == [1.5, 5]
    assert ragged.check(by="sex")["observed"].droplevel(1).to_dict() == {"f": 5, "m": -0.5}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"by": "cnod"}, "no node called cnod"),
        ({"by": "mu"}, "not fixed by the data"),
        ({"by": np.arange(3)}, "does not match"),
        ({"statistic": "meen"}, "Did you mean mean"),
        ({"statistic": np.sort}, "one number"),
        ({"response": "y"}, "a response may have"),
        ({"response": "mu > 0"}, "has size"),
        ({"predictions": 3}, "dsl.predict"),
    ],
)
def test_no_argument_of_a_check_is_ignored(fit, options, words):
    with pytest.raises(dsl.Error, match=words):
        fit.check(**options)
