import numpy as np

TOP = ["mean.sj", "mean.sa", "mean.p", "mean.f", "sigma.sj", "sigma.f", "sigma.y", "Ntot[10]"]


def make(seed, scale=1.0):
    r = np.random.default_rng(seed)
    T = max(11, round(25 * scale))
    sj = 1 / (1 + np.exp(-(np.log(0.3 / 0.7) + r.normal(0, 0.25, T - 1))))
    sa, p = 0.55, 0.6
    f = 3.0 * np.exp(r.normal(0, 0.15, T))
    N = np.zeros((2, T), int)
    N[:, 0] = 55, 70
    for t in range(T - 1):
        n = N[:, t].sum()
        N[:, t + 1] = r.poisson(f[t] / 2 * sj[t] * n), r.binomial(n, sa)
    count = np.round(r.normal(N.sum(0), 10))
    B = r.integers(25, 45, T)

    def marray(first, rel):
        m = np.zeros((T - 1, T), int)
        for t in range(T - 1):
            pr = np.zeros(T)
            pr[t : T - 1] = first[t] * p * (sa * (1 - p)) ** np.arange(T - 1 - t)
            pr[-1] = 1 - pr.sum()
            m[t] = r.multinomial(rel[t], pr)
        return m

    rj, ra = r.integers(60, 100, T - 1), r.integers(30, 60, T - 1)
    data = {
        "T": T,
        "count": count,
        "B": B,
        "J": r.poisson(B * f),
        "pN": np.full(300, 1 / 300),
        "rel.j": rj,
        "rel.a": ra,
        "marr.j": marray(sj, rj),
        "marr.a": marray(np.full(T, sa), ra),
    }
    return data, {"mean.sj": 0.3, "mean.sa": 0.5, "mean.f": 3.0, "sigma.sj": 0.3, "sigma.f": 0.2, "N": N}
