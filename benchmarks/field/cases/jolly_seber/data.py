import numpy as np

TOP = ["mean.phi", "mean.p", "psi", "Nsuper", "b[1]", "b[5]"]


def make(seed, scale=1.0, T=14):
    r = np.random.default_rng(seed)
    N, M = round(300 * scale), round(500 * scale)
    entry = r.choice(T, N, p=np.r_[0.3, np.full(T - 1, 0.7 / (T - 1))])
    life = r.geometric(1 - 0.75, N)
    t = np.arange(T)
    y = r.binomial(1, 0.45 * ((t >= entry[:, None]) & (t < (entry + life)[:, None])))
    y = y[y.sum(1) > 0]
    y = np.vstack([y, np.zeros((M - len(y), T), int)])
    return {"y": y, "M": M, "T": T}, {"z": np.ones((M, T)), "w": np.ones(M)}
