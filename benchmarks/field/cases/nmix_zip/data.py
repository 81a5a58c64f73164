import numpy as np

TOP = ["omega", "beta", "alpha", "sd.lam", "Ntotal"]


def make(seed, scale=1.0):
    r = np.random.default_rng(seed)
    n, J = round(267 * scale), 3
    elev, forest, wind = r.normal(size=n), r.normal(size=n), r.normal(size=(n, J))
    N = r.poisson((r.random(n) < 0.8) * np.exp(2 - 0.6 * elev + 0.3 * forest + r.normal(0, 0.4, n)))
    y = r.binomial(N[:, None], 1 / (1 + np.exp(-(0.1 - 0.6 * wind)))).astype(float)
    top = y.max(1)
    y[r.random(n) < 0.15, 2] = np.nan
    return {"y": y, "elev": elev, "forest": forest, "wind": wind, "n": n, "J": J}, {
        "N": top + 1,
        "a": np.ones(n),
        "sd.lam": 0.5,
        "beta": [1.0, 0, 0],
        "alpha": [0.0, 0],
    }
