"""The fits here hold exact draws from conjugate posteriors, so that each picture has a known shape."""

import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dsl
from dsl.backend.sampling.draws import Draws, Source
from dsl.evaluation.mimicry import Mimicry
from dsl.results.record import Record

SCRIPT = "<script>alert(1)</script>"
FORMULA = r"$\nonsense{$"
RATES = f"""model {{ # {SCRIPT}
  for (i in 1:3) {{ theta[i] ~ dbeta(2, 2)  k[i] ~ dbin(theta[group[i]], 10) }}
}}"""
COUNTS = np.array([2, 5, 9])
POSTERIOR = stats.beta(2 + COUNTS, 12 - COUNTS)


def fit_with(model, values, record=None):
    """`values` is (chain, draw, unknown)."""
    source = Source(model.bound.unknowns, lambda: values.reshape(-1, values.shape[2]))
    return dsl.Fit(model, Draws(model.bound, values.shape[:2], [source]), [], None, 1, {}, record)


@pytest.fixture(scope="module")
def rates():
    group = pd.Categorical.from_codes([0, 1, 2], [SCRIPT, FORMULA, "south"])
    model = dsl.compile(RATES, pd.DataFrame({"k": COUNTS, "group": group}))
    return fit_with(model, POSTERIOR.rvs((4, 5000, 3), random_state=1))


def line(axes, label):
    return next(each for each in axes.lines if each.get_label() == label).get_xydata().T


def test_density_shows_the_posterior_and_the_prior(rates):
    (axes,) = rates.plot.density("theta[2]").axes
    x, y = axes.collections[0].get_paths()[0].vertices.T
    assert np.abs(y - stats.beta(7, 7).pdf(x))[y > 0].max() < 0.15
    x, y = line(axes, "prior")
    assert np.abs(y - stats.beta(2, 2).pdf(x))[(x > 0.1) & (x < 0.9)].max() < 0.1


def test_a_wide_prior_keeps_its_own_height():
    model = dsl.compile("model { mu ~ dnorm(0, 0.01)  y ~ dnorm(mu, 4) }", {"y": 0})
    fit = fit_with(model, np.random.default_rng(1).normal(0, 4.01**-0.5, (2, 1000, 1)))
    x, y = line(fit.plot.density("mu").axes[0], "prior")
    assert np.abs(x).max() < 2
    assert y.mean() == pytest.approx(stats.norm(0, 10).pdf(0), rel=0.1)


def test_an_improper_prior_is_left_out_and_said_so():
    model = dsl.compile("model { mu ~ dflat()  y ~ dnorm(mu, 1) }", {"y": 0})
    figure = fit_with(model, np.random.default_rng(1).normal(size=(2, 200, 1))).plot.density("mu")
    assert "improper" in figure.get_suptitle() and not figure.axes[0].lines


def test_squares_have_the_area_of_the_predictive_mass(rates):
    (axes,) = rates.plot.predictive().axes
    (places, counts), areas = axes.collections[0].get_offsets().T, axes.collections[0].get_sizes()
    exact = stats.betabinom.pmf(counts, 10, 2 + COUNTS[places.astype(int)], 12 - COUNTS[places.astype(int)])
    np.testing.assert_allclose(3 * areas / areas.sum(), exact, atol=0.012)
    assert line(axes, "observed")[1].tolist() == COUNTS.tolist()


@pytest.mark.parametrize(
    ("key", "x", "titles", "first"),
    [
        ("y", None, ["y[,1]", "y[,2]"], [0, 2, 4]),
        ("y", "t", ["y[1,]", "y[2,]", "y[3,]"], [0, 1]),
        ("y[2,]", None, ["y[2,]"], [2, 3]),
    ],
)
def test_each_panel_has_its_own_data_and_predictions(key, x, titles, first):
    text = (
        "model { for (i in 1:3) { for (j in 1:2) { y[i, j] ~ dnorm(a + 2 * i + t[j], 1.0E6) } } a ~ dflat() }"
    )
    model = dsl.compile(text, {"y": np.arange(6).reshape(3, 2), "t": [-2, -1]})
    grid = fit_with(model, np.zeros((1, 50, 1))).plot.predictive(key, x=x).axes
    assert [axes.get_title() for axes in grid] == titles
    assert line(grid[0], "observed")[1].tolist() == first
    np.testing.assert_allclose(np.mean(grid[0].collections[0].get_segments(), axis=1)[:, 1], first, atol=0.01)


def test_forest_has_the_central_intervals(rates):
    (axes,) = rates.plot.forest().axes
    for drawn, level in zip(axes.collections, (0.95, 0.5), strict=True):
        np.testing.assert_allclose(
            np.array(drawn.get_segments())[..., 0].T, POSTERIOR.interval(level), atol=0.01
        )


def test_forest_labels_every_row_and_names_those_that_it_cuts():
    model = dsl.compile("model { for (i in 1:310) { a[i] ~ dnorm(0, 1) } }")
    plot = fit_with(model, np.random.default_rng(1).normal(size=(1, 9, 310))).plot
    ticks = plot.forest("a[1:42]", "a[2]").axes[0].get_yticklabels()
    assert [tick.get_text() for tick in ticks] == [f"a[{place}]" for place in range(1, 43)]
    assert "Not shown: a[41] to a[310]." in plot.forest().get_suptitle()


def test_the_prior_of_a_contrast_is_drawn(rates):
    x, y = line(rates.plot.density('theta["south"] - theta[1]').axes[0], "prior")
    assert np.interp(0, x, y) == pytest.approx(1.2, rel=0.08)  # the integral of beta(2, 2) squared


TRIALS = pd.DataFrame(
    {
        "cond": ["easy", "hard"] * 200,
        "trial": np.arange(400) // 40,
        "rt": np.random.default_rng(1).normal([1, -1] * 200),
    }
)


@pytest.fixture(scope="module")
def trials():
    """Replicates are normal about 1 and -1."""
    text = (
        "model { for (i in 1:400) { rt[i] ~ dnorm(m[cond[i]], 1) }  for (c in 1:2) { m[c] ~ dnorm(0, 1) } }"
    )
    return fit_with(dsl.compile(text, TRIALS), np.tile([1.0, -1.0], (1, 300, 1)))


def test_x_groups_a_long_table(trials):
    (axes,) = trials.plot.predictive(x="cond").axes
    assert axes.get_title() == "rt by cond"
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["easy", "hard"]
    np.testing.assert_allclose(line(axes, "observed")[1], TRIALS.groupby("cond")["rt"].mean())
    np.testing.assert_allclose(np.mean(axes.collections[0].get_segments(), axis=1)[:, 1], [1, -1], atol=0.03)


def test_learning_curves_have_a_panel_for_each_group(trials):
    grid = trials.plot.predictive("rt > 0", x="trial", by="cond").axes
    assert [axes.get_title() for axes in grid] == ["easy", "hard"]
    shares = (TRIALS["rt"] > 0).groupby([TRIALS["cond"], TRIALS["trial"]]).mean()
    np.testing.assert_allclose(line(grid[1], "observed"), [range(10), shares["hard"]])


def test_a_statistic_is_drawn_with_its_p_value(trials):
    grid = trials.plot.predictive(by="cond", statistic="sd").axes
    table = trials.check(statistic="sd", by="cond")
    assert grid[1].get_title() == f"hard\np = {table['p'].iloc[1]:.2f}"
    assert line(grid[1], "observed")[0][0] == pytest.approx(TRIALS["rt"][1::2].std())


def test_response_times_are_split_by_their_sign(trials):
    times, shares = TRIALS["rt"][1::2], np.array([0.1, 0.3, 0.5, 0.7, 0.9])
    hard = trials.plot.response_times(by="cond").axes[1]
    expected = np.quantile(-times[times < 0], shares), shares * (times < 0).mean()
    np.testing.assert_allclose(line(hard, "lower: observed"), expected)
    x, y = line(hard, "lower: predicted (95%)")
    np.testing.assert_allclose(y, stats.norm.cdf(x - 1) - stats.norm.cdf(-1), atol=0.01)
    hard = trials.plot.response_times(by="cond", kind="histogram").axes[1]
    upper = next(patch for patch in hard.patches if patch.get_label() == "upper: observed")
    assert upper.get_data().values.sum() == pytest.approx((times > 0).mean())


def test_other_predictions_take_the_place_of_the_replicates(trials):
    other = dsl.simulate(trials.model, fixed={"m": [5, 7]}, draws=50, seed=1)
    np.testing.assert_allclose(trials.check(by="cond", predictions=other)["predicted"], [5, 7], atol=0.05)


def test_traces_and_ranks_show_a_stray_chain(rates):
    values = rates["theta"][:2, :100] + np.array([0, 1])[:, None, None]
    stray = fit_with(rates.model, values).plot
    assert stray.trace("theta[1]").axes[0].lines[2].get_ydata().tolist() == values[1, :, 0].tolist()
    for half, patch in zip((slice(10), slice(10, 20)), stray.rank("theta[1]").axes[0].patches, strict=True):
        heights = patch.get_data().values - patch.get_data().baseline
        assert np.flatnonzero(heights).tolist() == list(range(20))[half]


def test_joint_keeps_draws_paired(rates):
    points = rates.plot.joint("theta[1]", "theta[3]").axes[2].lines[0].get_xydata()
    assert set(map(tuple, points)) <= set(map(tuple, rates["theta"][..., ::2].reshape(-1, 2)))
    with pytest.raises(dsl.Error, match="has 3 and"):
        rates.plot.joint("theta", "theta[1]")


def test_mimicry_counts_what_is_out_of_view():
    first = np.append(np.linspace(0, 4, 90), np.full(10, np.inf))
    figure = dsl.plot_mimicry(Mimicry(("wide", FORMULA), 0.5, (first, np.linspace(-2, 1, 100))))
    assert [each.get_data().values.sum() for each in figure.axes[0].patches] == pytest.approx([0.9, -1])
    assert line(figure.axes[0], "observed")[0][0] == 0.5
    assert "10.0% of the data sets from wide" in figure.get_suptitle()
    assert figure._repr_png_().startswith(b"\x89PNG")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, wanted):
        return [attributes for tag, attributes in self.tags if tag == wanted]


def test_report_is_self_contained_and_text_stays_text(rates, tmp_path):
    (path := tmp_path / "<script>.bug").write_text(RATES)
    fit = fit_with(dsl.compile(path, rates.model.bound.supplied), rates["theta"][:, :100])
    report = fit.report(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert not page.all("script") and not page.all("link")
    assert page.text.count(SCRIPT) == 2 and "<script>.bug" in page.text and FORMULA in page.text
    assert "The chains have converged" in page.text
    assert all(each["src"].startswith("data:image/") for each in page.all("img"))
    titles = {"Posterior and prior", "Intervals", "Predictions of k", "Traces", "Ranks"}
    assert {each["alt"] for each in page.all("img")} >= titles
    assert Page(report._repr_html_()).all("iframe")[0]["srcdoc"] == report.html
    for card in map(Page, (fit._repr_html_(), fit.model._repr_html_())):
        assert not card.all("script") and "<script>.bug" in card.text


def test_report_of_ten_thousand_nodes_stays_short():
    rng = np.random.default_rng(1)
    text = "model { for (i in 1:10000) { a[i] ~ dnorm(mu, 1)  y[i] ~ dnorm(a[i], 1) }  mu ~ dnorm(0, 1) }"
    record = Record(False, ["a[7777] is stuck."], 1.5, 12.0, ["a[7777]"], {}, 1)
    fit = fit_with(dsl.compile(text, {"y": rng.normal(size=10000)}), rng.normal(size=(2, 50, 10001)), record)
    page = Page(html := fit.report().html)
    assert "NOT converged" in page.text and "1.500" in page.text and "a[7777] is stuck." in page.text
    assert "Not shown: a[31] to a[10000]" in page.text
    assert "of 10,002 elements" in page.text and len(page.all("tr")) < 200 and len(html) < 3_000_000


def test_a_missing_matplotlib_is_explained(rates, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for attempt in (lambda: rates.plot, rates.report):
        with pytest.raises(dsl.Error, match="pip install matplotlib"):
            attempt()
    assert "theta[3]" in rates._repr_html_()
