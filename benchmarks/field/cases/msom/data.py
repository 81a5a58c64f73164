import numpy as np

TOP = ["omega", "mu", "sd", "Ntotal"]


def make(seed, scale=1.0):
    r = np.random.default_rng(seed)
    n, J, S, M = round(100 * scale), 3, 50, 80

    def il(x):
        return 1 / (1 + np.exp(-x))

    elev, date = r.normal(size=n), r.normal(size=(n, J))
    z = r.binomial(1, il(r.normal(-1.5, 1.6, S) + r.normal(0.4, 0.8, S) * elev[:, None]))
    y = r.binomial(1, z[:, None] * il(r.normal(-0.7, 1, S) + r.normal(0.2, 0.4, S) * date[:, :, None]))
    y = y[:, :, y.sum((0, 1)) > 0]
    y = np.concatenate([y, np.zeros((n, J, M - y.shape[2]))], 2)
    y[r.random((n, J)) < 0.05] = np.nan
    return {"y": y, "elev": elev, "date": date, "nsite": n, "nrep": J, "M": M}, {
        "w": np.ones(M),
        "z": np.ones((n, M)),
        "sd": np.ones(4),
        "mu": np.zeros(4),
    }
