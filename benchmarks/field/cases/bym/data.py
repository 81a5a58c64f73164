import numpy as np
from scipy.spatial import Delaunay

TOP = ["alpha", "beta", "sd.b", "sd.h"]


def make(seed, scale=1.0):
    r = np.random.default_rng(seed)
    N = round(3000 * scale)
    ptr, adj = Delaunay(r.random((N, 2))).vertex_neighbor_vertices
    num = np.diff(ptr)
    Q = np.diag(num) + 1.0 / N
    Q[np.repeat(np.arange(N), num), adj] -= 1
    from scipy.linalg import cholesky, solve_triangular

    b = 0.5 * solve_triangular(cholesky(Q), r.normal(size=N))
    b -= b.mean()
    E, x = r.gamma(2, 6, N) + 0.5, r.normal(size=N)
    O = r.poisson(E * np.exp(0.15 * x + b + r.normal(0, 0.1, N)))
    return {"N": N, "O": O, "E": E, "x": x, "adj": adj + 1, "num": num, "sumNumNeigh": len(adj)}, {}
