import numpy as np

TOP = ["mean.phi", "p", "sigma", "psi[1,2]", "psi[3,1]"]


def make(seed, scale=1.0):
    r = np.random.default_rng(seed)
    n, T = round(1000 * scale), 12
    f = np.sort(r.integers(0, T - 1, n))
    m = np.array([0.8, 0.7, 0.6])
    p = [0.6, 0.4, 0.5]
    phi = 1 / (1 + np.exp(-(np.log(m / (1 - m))[:, None] + r.normal(0, 0.4, T - 1))))
    psi = np.array([[0.7, 0.2, 0.1], [0.2, 0.6, 0.2], [0.15, 0.15, 0.7]])
    y = np.full((n, T), 4)
    z0 = np.full((n, T), np.nan)
    for i in range(n):
        s = r.integers(3)
        y[i, f[i]] = s + 1
        for t in range(f[i] + 1, T):
            s = r.choice(3, p=psi[s]) if s < 3 and r.random() < phi[s, t - 1] else 3
            if s < 3 and r.random() < p[s]:
                y[i, t] = s + 1
            z0[i, t] = y[i, t] if y[i, t] < 4 else r.integers(1, 4)
    return {"y": y, "f": f + 1, "n": n, "T": T, "ones": [1, 1, 1]}, {"z": z0, "sigma": 0.5}
