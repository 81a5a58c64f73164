import numpy as np

TOP = ["beta", "gamma", "rho", "R0"]


def make(seed, scale=1.0):
    r = np.random.default_rng(seed)
    N, T, I0 = round(2000 * scale), 45, 10
    S, I, inf, rec = N - I0, I0, [], []
    for _t in range(T):
        inf.append(r.binomial(S, 1 - np.exp(-0.5 * I / N)))
        rec.append(r.binomial(I, 0.25))
        S -= inf[-1]
        I += inf[-1] - rec[-1]
    return {"N": N, "T": T, "I0": I0, "y": r.binomial(inf, 0.4)}, {
        "inf": inf,
        "rec": rec,
        "beta": 0.5,
        "gamma": 0.25,
        "rho": 0.4,
    }
