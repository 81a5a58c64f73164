import numpy as np

TOP = ["lambda", "phi", "gamma", "p"]


def make(seed, scale=1.0):
    r = np.random.default_rng(seed)
    n, T, J = round(100 * scale), 8, 3
    N = np.zeros((n, T), int)
    N[:, 0] = r.poisson(4, n)
    for t in range(1, T):
        N[:, t] = r.binomial(N[:, t - 1], 0.7) + r.poisson(1.3, n)
    C = r.binomial(N[:, :, None], 0.55, (n, T, J))
    N0 = np.full((n, T), np.nan)
    N0[:, 0] = C[:, 0].max(1) + 2
    R0 = C.max(2) + 1.0
    R0[:, 0] = np.nan
    S0 = np.ones((n, T))
    S0[:, 0] = np.nan
    return {"nsites": n, "nyears": T, "nsurveys": J, "C": C}, {
        "N": N0,
        "R": R0,
        "S": S0,
        "lambda": 4.0,
        "phi": 0.5,
        "gamma": 2.0,
        "p": 0.5,
    }
