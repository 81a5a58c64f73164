"""Models as textbooks write them, with data in whatever units people measure."""

import numpy as np
from exact import log_linear_evidence, log_vague_gamma, log_widths, problem, spread_grid
from scipy import stats
from scipy.special import betaln, log_expit, logsumexp

LOG_PRECISIONS = np.linspace(-45, 25, 28001)


def vague(rng):
    return float(rng.choice([1e-2, 1e-3, 1e-4, 1e-6]))


def location(rng):
    n, prior, centre = rng.choice([10, 30, 100]), vague(rng), 10 ** rng.uniform(-2, 5)
    y = rng.normal(centre, centre * 10 ** rng.uniform(-2.5, -0.5), n)
    text = f"""
  mu ~ dnorm(0, {prior:.1E})
  tau ~ dgamma(0.001, 0.001)
  for (i in 1:{n}) {{ y[i] ~ dnorm(mu, tau) }}"""
    tau = np.exp(LOG_PRECISIONS)
    return problem(
        text,
        {"y": y},
        "tau",
        tau,
        log_linear_evidence(np.ones((n, 1)), y, tau, prior) + log_vague_gamma(LOG_PRECISIONS),
    )


def regression(rng):
    n, prior, size = rng.choice([20, 60]), float(rng.choice([1e-4, 1e-6])), 10 ** rng.uniform(0, 4.5)
    x = rng.choice([0, 50, 2000]) + rng.normal(0, 10 ** rng.uniform(0, 1), n)
    y = size * (1 + 0.1 * stats.zscore(x) + rng.normal(0, 10 ** rng.uniform(-2.5, -1), n))
    text = f"""
  alpha ~ dnorm(0, {prior:.1E})
  beta ~ dnorm(0, {prior:.1E})
  tau ~ dgamma(0.001, 0.001)
  for (i in 1:{n}) {{ y[i] ~ dnorm(alpha + beta * x[i], tau) }}"""
    tau = np.exp(LOG_PRECISIONS)
    evidence = log_linear_evidence(np.c_[np.ones(n), x], y, tau, prior)
    return problem(text, {"x": x, "y": y}, "tau", tau, evidence + log_vague_gamma(LOG_PRECISIONS))


def variance_component(rng):
    n, unit = rng.choice([5, 8, 30]), 10 ** rng.uniform(-1, 2)
    se = unit * rng.uniform(0.5, 2, n)
    y = rng.normal(unit, np.hypot(se, unit * rng.choice([0, 0.5, 3])))
    text = f"""
  mu ~ dnorm(0, 1.0E-6)
  tau ~ dgamma(0.001, 0.001)
  for (i in 1:{n}) {{ effect[i] ~ dnorm(mu, tau)
    y[i] ~ dnorm(effect[i], precision[i]) }}"""
    tau = np.exp(LOG_PRECISIONS)
    w = 1 / (se**2 + 1 / tau[:, None])
    total = w.sum(1) + 1e-6
    evidence = 0.5 * (np.log(w).sum(1) - np.log(total) - w @ y**2 + (w @ y) ** 2 / total)
    return problem(
        text, {"y": y, "precision": se**-2}, "tau", tau, evidence + log_vague_gamma(LOG_PRECISIONS)
    )


def robust_location(rng):
    start, gap = rng.choice([0, 0, 300]), 10 ** rng.uniform(0.7, 2.3)
    y = np.concatenate([rng.normal(start + k * gap, 1, rng.integers(3, 7)) for k in (0, 1)])
    text = f"""
  mu ~ dnorm(0, 1.0E-6)
  for (i in 1:{len(y)}) {{ y[i] ~ dt(mu, 1, 4) }}"""
    mu = np.linspace(y.min() - 30, y.max() + 30, 60001)
    return problem(text, {"y": y}, "mu", mu, stats.t.logpdf(y - mu[:, None], 4).sum(1) - 0.5e-6 * mu**2)


def indicator(rng):
    n, prior = rng.choice([20, 50]), vague(rng)
    x, y = rng.normal(0, 1, (2, n))
    y += x * (np.sqrt(np.log(n / prior) / n) * rng.uniform(0.8, 1.2) - x @ y / (x @ x))  # near even odds
    text = f"""
  z ~ dbern(0.5)
  b ~ dnorm(0, {prior:.1E})
  for (i in 1:{n}) {{ y[i] ~ dnorm(z * b * x[i], 1) }}"""
    evidence = np.append(-0.5 * y @ y, log_linear_evidence(x[:, None], y, np.ones(1), prior))
    return problem(text, {"x": x, "y": y}, "z", np.arange(2.0), evidence)


def change_point(rng):
    n, first, level = 40, float(rng.choice([0, 1950, 45000])), 10 ** rng.uniform(-2, 2.5)
    x, noise = first + np.arange(n), level * 0.05
    y = rng.normal(level + noise * rng.uniform(1, 5) * (np.arange(n) >= rng.integers(5, 35)), noise)
    text = f"""
  change ~ dunif({x[0]}, {x[-1]})
  before ~ dnorm(0, 1.0E-6)
  jump ~ dnorm(0, 1.0E-6)
  tau ~ dgamma(0.001, 0.001)
  for (i in 1:{n}) {{ y[i] ~ dnorm(before + jump * step(x[i] - change), tau) }}"""
    grid, between = LOG_PRECISIONS[::10], x[:-1] + 0.5
    evidence = [log_linear_evidence(np.c_[np.ones(n), x > each], y, np.exp(grid), 1e-6) for each in between]
    return problem(text, {"x": x, "y": y}, "change", between, np.array(evidence) + log_vague_gamma(grid))


def period(rng):
    t = np.sort(rng.uniform(0, 60, 40))
    y = rng.normal(np.sin(2 * np.pi * t / rng.uniform(3, 30)), 0.5)
    text = """
  period ~ dunif(2, 50)
  for (i in 1:40) { y[i] ~ dnorm(sin(6.283185307179586 * t[i] / period), 4) }"""
    grid = np.geomspace(2, 50, 100001)
    misfit = ((y - np.sin(2 * np.pi * t / grid[:, None])) ** 2).sum(1)
    return problem(text, {"t": t, "y": y}, "period", grid, log_widths(grid) - 2 * misfit)


def occupancy(rng):
    n, visits, prior = rng.choice([30, 80]), rng.choice([3, 5]), float(rng.choice([0.1, 1e-2, 1e-3]))
    y = np.append(
        rng.binomial(visits, rng.uniform(0.15, 0.5) * (rng.random(n - 1) < rng.uniform(0.3, 0.8))), 1
    )
    text = f"""
  a ~ dnorm(0, {prior:.1E})
  b ~ dnorm(0, {prior:.1E})
  for (i in 1:{n}) {{ z[i] ~ dbern(ilogit(a))
    y[i] ~ dbin(z[i] * ilogit(b), {visits}) }}"""
    grid = spread_grid(0, 1, 7 / prior**0.5)
    a, b, hits = grid[:, None], grid, y[y > 0]
    seen = len(hits) * log_expit(a) + hits.sum() * log_expit(b) + (visits - hits).sum() * log_expit(-b)
    unseen = (n - len(hits)) * np.logaddexp(log_expit(-a), log_expit(a) + visits * log_expit(-b))
    weight = log_widths(grid) - 0.5 * prior * grid**2
    return problem(text, {"y": y}, "a", grid, seen + unseen + weight[:, None] + weight)


def abundance(rng):
    visits, means = rng.choice([1, 3]), np.array([rng.uniform(4, 15), rng.uniform(40, 400)]).round(1)
    y = rng.binomial(round(means[0]), 0.5, visits)
    text = f"""
  kind ~ dcat(share[])
  N ~ dpois(lambda[kind])
  p ~ dunif(0, 1)
  for (j in 1:{visits}) {{ y[j] ~ dbin(p, N) }}"""
    count = np.arange(max(y.max(), 0), 1000.0)
    ways = -np.log(count[:, None] + 1) - betaln(y + 1, count[:, None] - y + 1)
    evidence = ways.sum(1) + betaln(y.sum() + 1, visits * count - y.sum() + 1)
    prior = logsumexp(stats.poisson.logpmf(count[:, None], means), axis=1)
    return problem(text, {"y": y, "share": [0.5, 0.5], "lambda": means}, "N", count, evidence + prior)


def unequal_mixture(rng):
    n, share, centre = 40, round(rng.uniform(0.4, 0.48), 2), float(rng.choice([0, 100]))
    y = rng.normal(centre + rng.uniform(3, 8) * (np.arange(n) < rng.integers(15, 26)), 1)
    text = f"""
  for (k in 1:2) {{ mu[k] ~ dnorm(0, 1.0E-4) }}
  for (i in 1:{n}) {{ z[i] ~ dbern({share})
    y[i] ~ dnorm(mu[z[i] + 1], 1) }}"""
    grid = spread_grid(y.mean(), 5, 900, 1200)
    each = -0.5 * (y[:, None] - grid) ** 2
    evidence = sum(np.logaddexp(np.log(1 - share) + row[:, None], np.log(share) + row) for row in each)
    weight = log_widths(grid) - 0.5e-4 * grid**2
    return problem(text, {"y": y}, "mu[1]", grid, evidence + weight[:, None] + weight)


def rare_events(rng):
    groups, trials = rng.choice([8, 25]), rng.choice([20, 200])
    y = np.append(rng.binomial(trials, rng.beta(0.3, 6, groups - 1)), 2)
    text = f"""
  mean ~ dunif(0, 1)
  size ~ dgamma(0.5, 0.05)
  for (g in 1:{groups}) {{ p[g] ~ dbeta(mean * size, (1 - mean) * size)
    y[g] ~ dbin(p[g], {trials}) }}"""
    log_size, logit = np.linspace(-14, 8, 1100), np.linspace(-14, 10, 600)
    a, b = (np.exp(log_size[:, None] + log_expit(sign * logit)) for sign in (1, -1))
    evidence = sum(
        times * (betaln(a + k, b + trials - k) - betaln(a, b))
        for k, times in zip(*np.unique(y, return_counts=True), strict=False)
    )
    prior = log_vague_gamma(log_size, 0.5, 0.05)[:, None] + log_expit(logit) + log_expit(-logit)
    return problem(text, {"y": y}, "size", np.exp(log_size), evidence + prior)


def dose_response(rng):
    top, height = 10 ** rng.uniform(0, 3), 10 ** rng.uniform(0, 2.7)
    dose, noise = np.repeat(np.array([0, 0.05, 0.15, 0.4, 1]) * top, 4), height * rng.uniform(0.03, 0.3)
    y = rng.normal(height * (1 + dose / (dose + top * rng.uniform(0.05, 1))), noise)
    text = """
  base ~ dnorm(0, 1.0E-6)
  emax ~ dnorm(0, 1.0E-6)
  ed50 ~ dlnorm(0, 0.04)
  tau ~ dgamma(0.001, 0.001)
  for (i in 1:20) { y[i] ~ dnorm(base + emax * dose[i] / (ed50 + dose[i]), tau) }"""
    log_ed50, grid = np.linspace(-30, 30, 6001), LOG_PRECISIONS[::25]
    evidence = [
        log_linear_evidence(np.c_[np.ones(20), dose / (dose + each)], y, np.exp(grid), 1e-6)
        for each in np.exp(log_ed50)
    ]
    prior = log_vague_gamma(grid) - 0.02 * log_ed50[:, None] ** 2
    return problem(text, {"dose": dose, "y": y}, "ed50", np.exp(log_ed50), np.array(evidence) + prior)


FAMILIES = [
    location, regression, variance_component, robust_location, indicator, change_point,
    period, occupancy, abundance, unequal_mixture, rare_events, dose_response,
]  # fmt: skip
