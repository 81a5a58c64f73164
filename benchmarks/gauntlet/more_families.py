"""Further families, chosen so that no conjugate rewrite helps and exploration has to do the work."""

import numpy as np
from exact import log_vague_gamma, log_widths, problem, spread_grid
from scipy import stats
from scipy.special import gammaln, log_expit, logsumexp


def vague(rng):
    return float(rng.choice([1e-2, 1e-3, 1e-4, 1e-6]))


def heavy_location(rng):
    n, prior, centre = rng.choice([10, 30]), vague(rng), 10 ** rng.uniform(0, 4.5)
    y = rng.normal(centre, centre * 10 ** rng.uniform(-2.5, -0.5), n)
    text = f"""
  mu ~ dnorm(0, {prior:.1E})
  tau ~ dgamma(0.001, 0.001)
  for (i in 1:{n}) {{ y[i] ~ dt(mu, tau, 10) }}"""
    near_data = spread_grid(y.mean(), y.std() / 2, 2 * centre + 8 / prior**0.5, 500)
    mu, log_tau = np.union1d(near_data, np.linspace(-8, 8, 300) / prior**0.5), np.linspace(-30, 14, 1100)
    tau = np.exp(log_tau)[:, None]
    evidence = sum(0.5 * np.log(tau) - 5.5 * np.log1p(tau * (value - mu) ** 2 / 10) for value in y)
    weight = log_vague_gamma(log_tau)[:, None] + log_widths(mu) - 0.5 * prior * mu**2
    return problem(text, {"y": y}, "tau", tau[:, 0], evidence + weight)


def logistic_indicator(rng):
    n, prior = 60, vague(rng)
    x, b = rng.normal(0, 1, n), spread_grid(0, 1, 7 / prior**0.5, 4000)
    weight = log_widths(b) + stats.norm.logpdf(b, 0, prior**-0.5)
    for _ in range(200):  # near even odds
        y = rng.random(n) < 1 / (1 + np.exp(-x * rng.uniform(0.6, 1.4)))
        with_effect = logsumexp(log_expit(np.outer(b, np.where(y, x, -x))).sum(1) + weight)
        if abs(with_effect + n * np.log(2)) < 2:
            break
    text = f"""
  z ~ dbern(0.5)
  b ~ dnorm(0, {prior:.1E})
  for (i in 1:{n}) {{ y[i] ~ dbern(ilogit(z * b * x[i])) }}"""
    return problem(text, {"x": x, "y": y * 1.0}, "z", np.arange(2.0), np.array([-n * np.log(2), with_effect]))


def phase_and_frequency(rng):
    t = np.sort(rng.uniform(0, 30, 20))
    y = rng.normal(np.sin(rng.uniform(0.5, 3) * t + rng.uniform(0, 6.28)), 0.7)
    text = """
  omega ~ dunif(0.1, 4)
  phase ~ dunif(0, 6.283185307179586)
  for (i in 1:20) { y[i] ~ dnorm(sin(omega * t[i] + phase), 2) }"""
    omega, phase = np.linspace(0.1, 4, 4000), (np.arange(160) + 0.5) * np.pi / 80
    misfit = sum((value - np.sin(omega[:, None] * at + phase)) ** 2 for at, value in zip(t, y, strict=True))
    return problem(text, {"t": t, "y": y}, "omega", omega, -misfit)


def product_of_two(rng):
    centre, size = rng.uniform(0, 0.4), 10 ** rng.uniform(0, 1.3)
    y = rng.normal(size, 1, 6)
    text = f"""
  a ~ dlogis({centre:.3f}, 1)
  b ~ dlogis(0.3, 0.5)
  for (i in 1:6) {{ y[i] ~ dnorm(a * b, 1) }}"""
    a, b = spread_grid(0, 0.5, 30, 1500)[:, None], spread_grid(0, 0.5, 60, 3000)
    prior = stats.logistic.logpdf(a, round(centre, 3)) + stats.logistic.logpdf(b, 0.3, 2)
    weight = log_widths(a[:, 0])[:, None] + log_widths(b) + prior
    return problem(text, {"y": y}, "a", a[:, 0], weight - 3 * (y.mean() - a * b) ** 2)


def two_decays(rng):
    unit = 10 ** rng.uniform(-1, 2)
    t, fast = np.geomspace(0.05, 8, 16) * unit, rng.uniform(2, 8) / unit
    y = rng.normal(0.52 * np.exp(-fast * t) + 0.48 * np.exp(-0.4 / unit * t), 0.03)
    text = """
  for (k in 1:2) { rate[k] ~ dlnorm(0, 0.1) }
  for (i in 1:16) { y[i] ~ dnorm(0.52 * exp(-rate[1] * t[i]) + 0.48 * exp(-rate[2] * t[i]), 1111) }"""
    log_rate = np.linspace(-12, 12, 1500)
    curves = np.exp(-np.outer(t, np.exp(log_rate)))
    misfit = sum((value - 0.52 * c[:, None] - 0.48 * c) ** 2 for value, c in zip(y, curves, strict=True))
    prior = -0.05 * log_rate**2
    return problem(
        text, {"t": t, "y": y}, "rate[1]", np.exp(log_rate), prior[:, None] + prior - 555.5 * misfit
    )


def three_clusters(rng):
    start, gap = rng.choice([0, -700, 2000]), 10 ** rng.uniform(1, 2.5)
    y = np.concatenate([rng.normal(start + k * gap * rng.uniform(0.8, 1.2), 1, 3) for k in range(3)])
    text = """
  mu ~ dunif(-5000, 5000)
  for (i in 1:9) { y[i] ~ dt(mu, 1, 1) }"""
    mu = np.linspace(y.min() - 100, y.max() + 100, 100_001)
    return problem(text, {"y": y}, "mu", mu, -np.log1p((y - mu[:, None]) ** 2).sum(1))


def gamma_in_any_unit(rng):
    n = rng.choice([5, 40])
    y = rng.gamma(10 ** rng.uniform(-0.3, 2), 10 ** rng.uniform(-3, 4), n)
    text = f"""
  shape ~ dgamma(0.001, 0.001)
  mean ~ dgamma(0.001, 0.001)
  for (i in 1:{n}) {{ y[i] ~ dgamma(shape, shape / mean) }}"""
    log_shape, log_mean = np.linspace(-14, 10, 1200)[:, None], spread_grid(np.log(y.mean()), 0.05, 25, 1200)
    shape, log_rate = np.exp(log_shape), log_shape - log_mean
    evidence = n * (shape * log_rate - gammaln(shape)) + shape * np.log(y).sum() - np.exp(log_rate) * y.sum()
    weight = log_vague_gamma(log_shape) + log_vague_gamma(log_mean) + log_widths(log_mean)
    return problem(text, {"y": y}, "shape", shape[:, 0], evidence + weight)


def random_logits(rng):
    groups, trials = rng.choice([5, 12]), rng.choice([10, 100])
    y = rng.binomial(trials, 1 / (1 + np.exp(-rng.normal(0, rng.choice([0.01, 0.5, 2]), groups))))
    text = f"""
  tau ~ dgamma(0.001, 0.001)
  for (g in 1:{groups}) {{ u[g] ~ dnorm(0, tau)
    y[g] ~ dbin(ilogit(u[g]), {trials}) }}"""
    log_tau, u = np.linspace(-14, 11, 1000), spread_grid(0, 0.002, 9000, 3000)
    effects = stats.norm.logpdf(u, 0, np.exp(-log_tau / 2)[:, None]) + log_widths(u)
    evidence = sum(logsumexp(effects + k * log_expit(u) + (trials - k) * log_expit(-u), axis=1) for k in y)
    return problem(text, {"y": y}, "tau", np.exp(log_tau), evidence + log_vague_gamma(log_tau))


def unknown_trials(rng):
    top = int(rng.choice([200, 2000]))
    y = rng.binomial(rng.integers(20, 80), rng.uniform(0.2, 0.7), 5)
    text = f"""
  size ~ dunif(0, {top})
  N <- round(size)
  logit(p) <- a
  a ~ dlogis(0, 1)
  for (j in 1:5) {{ y[j] ~ dbin(p, N) }}"""
    count = np.arange(y.max(), top + 1.0)
    ways = (gammaln(count[:, None] + 1) - gammaln(count[:, None] - y + 1)).sum(1)
    evidence = ways + gammaln(5 * count - y.sum() + 1) - gammaln(5 * count + 2) - np.log(2) * (count == top)
    return problem(text, {"y": y}, "N", count, evidence)


def saturating_growth(rng):
    t, top = np.arange(1.0, 9), 10 ** rng.uniform(0.5, 3)
    y = rng.poisson(top * (1 - np.exp(-t * 10 ** rng.uniform(-1.3, 0.5)))) + 1
    text = """
  log.top ~ dnorm(0, 0.01)
  log.rate ~ dnorm(0, 0.01)
  for (i in 1:8) { y[i] ~ dpois(exp(log.top) * (1 - exp(-exp(log.rate) * t[i]))) }"""
    # The grid follows the ridge: it is over the log of the expected total.
    log_rate, log_total = (
        spread_grid(-1, 0.5, 60, 3000),
        np.log(y.sum()) + np.linspace(-8, 8, 200) / y.sum() ** 0.5,
    )
    log_curve = np.log(-np.expm1(-np.outer(np.exp(log_rate), t)))
    log_sum = logsumexp(log_curve, axis=1)
    evidence = ((log_curve - log_sum[:, None]) @ y)[:, None] + y.sum() * log_total - np.exp(log_total)
    prior = -0.005 * (log_rate[:, None] ** 2 + (log_total - log_sum[:, None]) ** 2)
    return problem(
        text, {"t": t, "y": y}, "log.rate", log_rate, evidence + prior + log_widths(log_rate)[:, None]
    )


FAMILIES = [
    heavy_location, logistic_indicator, phase_and_frequency, product_of_two, two_decays,
    three_clusters, gamma_in_any_unit, random_logits, unknown_trials, saturating_growth,
]  # fmt: skip
