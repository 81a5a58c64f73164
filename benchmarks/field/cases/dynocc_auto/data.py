import numpy as np

TOP = ["psi1", "phi", "g0", "g1", "a0", "a1"]


def make(seed, scale=1.0):
    r = np.random.default_rng(seed)
    g, T, J = round(15 * scale**0.5), 10, 3
    n = g * g

    def il(x):
        return 1 / (1 + np.exp(-x))

    xy = np.array([(a, b) for a in range(g) for b in range(g)])
    A = np.abs(xy[:, None] - xy).max(2) == 1
    nb = np.full((n, 8), np.nan)
    for i in range(n):
        nb[i, : A[i].sum()] = np.flatnonzero(A[i]) + 1
    z = np.zeros((n, T), int)
    z[:, 0] = r.random(n) < 0.3
    for t in range(1, T):
        z[:, t] = r.random(n) < np.where(z[:, t - 1], 0.7, il(-2.5 + 3 * (A @ z[:, t - 1]) / A.sum(1)))
    wind = r.normal(size=(n, J, T))
    y = r.binomial(1, z[:, None] * il(-0.4 - 0.7 * wind))
    return {"y": y, "wind": wind, "nb": nb, "nnb": A.sum(1), "n": n, "T": T, "J": J}, {"z": y.max(1)}
