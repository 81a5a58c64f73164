import numpy as np

TOP = ["p0", "sigma", "psi", "N"]


def make(seed, scale=1.0):
    r = np.random.default_rng(seed)
    g = round(8 * scale**0.5)
    K, top = 5, g + 4
    X = np.array([(a, b) for a in range(g) for b in range(g)], float) + 3
    mask = np.ones((top - 1, top - 1), int)
    mask[:3, :4] = 0
    mask[-2:, -5:] = 0  # two lakes
    cells = np.argwhere(mask) + 1

    def draw(n):
        return cells[r.integers(len(cells), size=n)] + r.random((n, 2))

    N, M = round(80 * scale), round(200 * scale)
    s = draw(N)
    y = r.binomial(K, 0.2 * np.exp(-((s[:, None] - X) ** 2).sum(2) / (2 * 0.6**2)))
    seen = y.sum(1) > 0
    n = seen.sum()
    y = np.vstack([y[seen], np.zeros((M - n, len(X)), int)])
    return {"y": y, "X": X, "M": M, "J": len(X), "K": K, "top": top, "mask": mask, "ok": np.ones(M)}, {
        "z": np.ones(M),
        "s": np.vstack([s[seen], draw(M - n)]),
        "sigma": 1.0,
        "p0": 0.1,
    }
