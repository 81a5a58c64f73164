import numpy as np

TOP = ["beta", "sd"]


def make(seed, scale=1.0):
    r = np.random.default_rng(seed)
    n, S, T, O = round(50000 * scale), round(1000 * scale), 25, round(400 * scale)
    site, year = r.integers(S, size=n), r.integers(T, size=n)
    obs = r.integers(O, size=(S, 3))[site, year * 3 // T]
    X = np.c_[np.ones(n), (year - 12) / 7, r.normal(size=S)[site], r.normal(size=n), r.random(n) < 0.2]
    eta = (
        X @ [1, -0.15, 0.4, 0.1, -0.2]
        + r.normal(0, 0.8, S)[site]
        + r.normal(0, 0.15, S)[site] * X[:, 1]
        + r.normal(0, 0.15, T)[year]
        + r.normal(0, 0.25, O)[obs]
    )
    return {
        "y": r.poisson(np.exp(eta)),
        "X": X,
        "site": site + 1,
        "year": year + 1,
        "obs": obs + 1,
        "n": n,
        "nsite": S,
        "nyear": T,
        "nobs": O,
    }, {"beta": np.zeros(5), "sd": np.full(4, 0.3)}
