import numpy as np

TOP = ["p0", "sigma", "psi", "N"]


def make(seed, scale=1.0):
    r = np.random.default_rng(seed)
    g = round(8 * scale**0.5)
    K = 5
    X = np.array([(a, b) for a in range(g) for b in range(g)], float)
    lo, hi = -2.0, g + 1.0
    N, M = round(80 * scale), round(200 * scale)
    s = r.uniform(lo, hi, (N, 2))
    y = r.binomial(K, 0.2 * np.exp(-((s[:, None] - X) ** 2).sum(2) / (2 * 0.6**2)))
    y = y[y.sum(1) > 0]
    n = len(y)
    s0 = r.uniform(lo, hi, (M, 2))
    s0[:n] = y @ X / y.sum(1)[:, None]
    y = np.vstack([y, np.zeros((M - n, len(X)), int)])
    return {
        "y": y,
        "X": X,
        "M": M,
        "J": len(X),
        "K": K,
        "xlim": [lo, hi],
        "ylim": [lo, hi],
        "area": (hi - lo) ** 2,
    }, {"z": np.ones(M), "s": s0, "sigma": 1.0, "p0": 0.1}
