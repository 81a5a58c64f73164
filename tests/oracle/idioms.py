"""Small models in the idioms that users write, with the treatment that each calls for."""

import math
from typing import NamedTuple

import numpy as np

NA = math.nan
SUMMED, SLICED, SOLVED = "Summed out", "Sampled by slice", "Computed from an observed sum"
ORDERED, CENSORED, FORWARD = "kept in order by a bijection", "Censored", "Drawn forwards"
STANDARDISED, SMOOTH, INTEGRATED = "centred or not", "Sampled by Hamiltonian", "Integrated out"


class Idiom(NamedTuple):
    body: str
    data: dict
    treatment: dict  # what `explain` must say of some nodes
    plain: str | None = None  # the same density, in terms that the oracle knows


THREE_RATES = "for (i in 1:3) { k[i] ~ dbin(p[i], 10) }"
THREE_COUNTS = {"k": [7, 4, 6]}
ORDER_OF_THREE = f"for (i in 1:3) {{ p[i] ~ dunif(0, 1) }} constrain p[1] < p[2] < p[3] {THREE_RATES}"
ORDINAL = """b ~ dnorm(0, 1)  for (k in 1:3) { c[k] ~ dnorm(k, 1) }
    for (i in 1:4) { z[i] ~ dnorm(b * i, 1) {}  {} }""".replace("{}", "%s")
IDIOMS = {
    "predictions": Idiom(
        "m ~ dnorm(0, 1)  for (i in 1:3) { y[i] ~ dnorm(m, 1)  new[i] ~ dpois(exp(y[i])) }",
        {"y": [1, NA, 2]},
        {FORWARD: "the missing elements of y, new"},
    ),
    "hierarchy": Idiom(
        "s ~ dexp(1)  m ~ dnorm(0, 1)  for (i in 1:3) { u[i] ~ dnorm(m, pow(s, -2))  y[i] ~ dnorm(u[i], 1) }",
        {"y": [1, 0, 2]},
        {INTEGRATED: "m, u", SMOOTH: "s"},
    ),
    "hierarchy of counts": Idiom(
        "s ~ dexp(1)  for (i in 1:3) { u[i] ~ dnorm(0, pow(s, -2))  y[i] ~ dpois(exp(u[i])) }",
        {"y": [1, 0, 2]},
        {STANDARDISED: "u"},
    ),
    "equal rows and fused links": Idiom(
        """b ~ dnorm(0, 1)  for (i in 1:8) { logit(p[i]) <- b * x[i]  y[i] ~ dbern(p[i])
        cloglog(q[i]) <- b * x[i]  w[i] ~ dbin(q[i], 2)  log(r[i]) <- b + x[i]  v[i] ~ dpois(2 * r[i]) }""",
        {"x": [0, 1] * 4, "y": [1, 1, 0, 1] * 2, "w": [0, 2] * 4, "v": [3, 0] * 4},
        {SMOOTH: "b"},
    ),
    "censored under truncation": Idiom(
        "r ~ dgamma(2, 1)  for (i in 1:3) { t[i] ~ dweib(1.5, r) T(0.3, ) C(c[i], ) }",
        {"t": [1, NA, NA], "c": [5, 2, 0.1]},
        {CENSORED: "the missing elements of t"},
    ),
    "censored under a mixture": Idiom(
        """r[1] <- 0.1  r[2] ~ dgamma(2, 1)
        for (i in 1:3) { z[i] ~ dbern(0.4)  t[i] ~ dexp(r[z[i] + 1]) I(c[i], ) }""",
        {"t": [1, NA, NA], "c": [0, 2, 3]},
        {CENSORED: "the missing elements of t", SUMMED: "z"},
    ),
    "unknown cutpoints": Idiom(
        ORDINAL % ("", "y[i] ~ dinterval(z[i], c[])"),
        {"y": [0, 1, 3, 3]},
        {CENSORED: "z", ORDERED: "c"},
        "e[1] <- -1000  e[2:4] <- c[1:3]  e[5] <- 1000  constrain c[1] < c[2] < c[3] "
        + ORDINAL % ("C(e[y[i] + 1], e[y[i] + 2])", ""),
    ),
    "unknown cutpoints around a node with children": Idiom(
        ORDINAL % ("", "y[i] ~ dinterval(z[i], c[])  w[i] ~ dnorm(z[i], 1)"),
        {"y": [0, 1, 3, 3], "w": [0, 1, 2, 3]},
        {ORDERED: "c"},
    ),
    "dinterval as an order": Idiom(
        f"""for (i in 1:3) {{ p[i] ~ dunif(0, 1) }}
        for (i in 1:2) {{ one[i] ~ dinterval(p[i + 1], p[i]) }} {THREE_RATES}""",
        THREE_COUNTS | {"one": [1, 1]},
        {ORDERED: "p (2 of 3)"},
    ),
    "intervals of counts": Idiom(
        """r ~ dgamma(3, 1)  c ~ dunif(1, 4)  n ~ dbin(r / (1 + r), 6)  m ~ dbin(0.5, 6)
        y ~ dinterval(n, c)  w ~ dinterval(m, cuts[])  v ~ dround(m, 0)  x ~ dnorm(n + m, 1)""",
        {"y": 1, "w": 1, "cuts": [2, 4], "v": 3, "x": 6},
        {SUMMED: "n, m"},
    ),
    "rounding": Idiom(
        "m ~ dnorm(0, 1)  for (i in 1:2) { t[i] ~ dnorm(m, 1)  y[i] ~ dround(t[i], 1) }",
        {"y": [0.3, -1.2]},
        {CENSORED: "t"},
        "m ~ dnorm(0, 1)  for (i in 1:2) { t[i] ~ dnorm(m, 1) C(y[i] - 0.05, y[i] + 0.05) }",
    ),
    "a real sum": Idiom(
        """m ~ dnorm(0, 1)  n ~ dbin(0.5, 2)  for (i in 1:2) { a[i] ~ dgamma(2, exp(m)) }
        y ~ dsum(a[1], a[2], n)""",
        {"y": 4.5},
        {SOLVED: "a (1 of 2)"},
    ),
    "sums of arrays": Idiom(
        "r ~ dexp(0.2)  for (i in 1:2) { a[i] ~ dpois(r)  b[i] ~ dpois(i) }  y ~ dsum(a, b)",
        {"y": [4, 6]},
        {SOLVED: "b", SLICED: "a"},
    ),
    "a table with fixed margins": Idiom(
        """p ~ dbeta(2, 2)  for (i in 1:2) { for (j in 1:2) { x[i, j] ~ dbin(p / j, 2) }
        r[i] ~ sum(x[i, 1:2])  c[i] ~ sum(x[1:2, i]) }""",
        {"r": [2, 3], "c": [3, 2]},
        {SUMMED: "x"},
    ),
    "a one-hot label": Idiom(
        "for (k in 1:3) { m[k] ~ dnorm(k, 1) }  z[1:3] ~ dmulti(p[], 1)  y ~ dnorm(inprod(z[], m[]), 1)",
        {"p": [1, 2, 3], "y": 2},
        {SUMMED: "z"},
    ),
    "a latent multinomial with a gap and an empty class": Idiom(
        "q ~ dbeta(2, 2)  x[1:5] ~ dmulti(p[], 40)  for (k in 1:3) { y[k] ~ dbin(q, x[k]) }",
        {"p": [1, 2, 3, 1, 0], "x": [NA, NA, NA, 5, NA], "y": [2, 3, 1]},
        {SLICED: "the missing elements of x (2 of 4)"},
    ),
    "mutual bounds": Idiom(
        f"""p[1] ~ dbeta(1, 1) I(, p[2])  p[2] ~ dbeta(1, 1) I(p[1], p[3])
        p[3] ~ dbeta(1, 1) I(p[2], ) {THREE_RATES}""",
        THREE_COUNTS,
        {ORDERED: "p"},
    ),
    "mutual uniforms": Idiom(
        f"p[1] ~ dunif(0, p[2])  p[2] ~ dunif(p[1], p[3])  p[3] ~ dunif(p[2], 1) {THREE_RATES}",
        THREE_COUNTS,
        {ORDERED: "p"},
        ORDER_OF_THREE,
    ),
    "mutual truncation": Idiom(
        f"""p[1] ~ dbeta(1, 1) T(, p[2])  p[2] ~ dbeta(1, 1) T(p[1], p[3])
        p[3] ~ dbeta(1, 1) T(p[2], ) {THREE_RATES}""",
        THREE_COUNTS,
        {ORDERED: "p"},
        ORDER_OF_THREE,
    ),
    "fixed truncation inside a cycle": Idiom(
        "a ~ dnorm(0, 1) I(, b)  b ~ dnorm(a, 1) T(0, )  y ~ dnorm(b, 1)", {"y": 1}, {SMOOTH: "a, b"}
    ),
    "mutually bounded counts": Idiom(
        "a ~ dbin(0.5, 4) I(, b)  b ~ dbin(0.4, 4) I(a, )  m ~ dnorm(0, 1)  y ~ dnorm(m + b - a, 1)",
        {"y": 1},
        {SUMMED: "a, b"},
    ),
    "chained uniforms": Idiom(
        f"p[1] ~ dunif(0, 1)  for (i in 2:3) {{ p[i] ~ dunif(p[i - 1], 1) }} {THREE_RATES}",
        THREE_COUNTS,
        {"on a logit scale": "p"},
    ),
    "the ones trick": Idiom(
        f"""for (i in 1:3) {{ p[i] ~ dunif(0, 1) }} {THREE_RATES}
        one ~ dbern(0.5 * step(p[2] - p[1]) * (p[3] > p[2]))""",
        THREE_COUNTS | {"one": 1},
        {ORDERED: "p"},
    ),
    "a probit through step": Idiom(
        """m ~ dnorm(0, 1)  for (i in 1:4) { z[i] ~ dnorm(m, 1)  y[i] ~ dbern(step(z[i])) }
        a ~ dnorm(2, 1)  none ~ dbin(a < z[1], 2)  b ~ dnorm(0, 1)  idle ~ dbin(step(b), 0)""",
        {"y": [1, 0, 0, 1], "none": 0, "idle": 0},
        {ORDERED: "z (1 of 4), a"},
    ),
    "observed comparisons of counts": Idiom(
        """m ~ dnorm(0, 1)  for (i in 1:3) { n[i] ~ dbin(ilogit(m), 3) }
        one ~ dbern(n[1] < n[2])  zero ~ dbern(n[3] <= n[2])""",
        {"one": 1, "zero": 0},
        {SUMMED: "n"},
    ),
    "thresholds that only their priors put in order": Idiom(
        """m ~ dnorm(0, 0.01)  s ~ dunif(0.01, 70)  for (k in 2:8) { t[k] ~ dnorm(k + 0.5, 0.25) }
        F[1] <- 0  F[11] <- 1  for (k in 1:9) { F[k + 1] <- phi((t[k] - m) / s) }
        for (k in 1:10) { p[k] <- max(0, F[k + 1] - F[k])  y[k] ~ dcat(p[]) }""",
        {"t": [1.5, *[NA] * 7, 9.5], "y": np.arange(1, 11)},
        {SMOOTH: "m, s, t"},
    ),
    "survivors and recruits that are not counted": Idiom(
        """p ~ dbeta(2, 2)  N[1] ~ dpois(4)  for (t in 1:3) { y[t] ~ dnorm(p * N[t], 1) }
        for (t in 2:3) { S[t] ~ dbin(0.7, N[t - 1])  G[t] ~ dpois(1)  N[t] <- S[t] + G[t] }""",
        {"y": [2, 1, 3]},
        {SLICED: "N, S, G"},
    ),
    "a constraint between expressions": Idiom(
        "a ~ dexp(1)  b ~ dexp(1)  c ~ dexp(1)  y ~ dnorm(a + c, 1)  constrain a + b < 1 + a * b",
        {"y": 1},
        {"kept within bounds by rejection": "a, b"},
    ),
    "recruitment through a recurrence": Idiom(
        """g ~ dunif(0, 1)  z[1] ~ dbern(g)  seen[1] <- z[1]  for (t in 1:4) { y[t] ~ dbern(0.5 * z[t]) }
        for (t in 2:4) { z[t] ~ dbern(0.8 * z[t - 1] + g * (1 - seen[t - 1]))
          seen[t] <- max(seen[t - 1], z[t]) }""",
        {"y": [0, 0, 1, 0]},
        {SUMMED: "z"},
    ),
    "a label that feeds a long recurrence": Idiom(
        """a ~ dunif(0, 1)  z ~ dbern(0.5)  q[1] <- 0
        for (t in 1:60) { q[t + 1] <- q[t] + a * (z - q[t]) / t }  y ~ dnorm(q[61], 1)""",
        {"y": 1},
        {"Sampled by Gibbs": "z"},
    ),
    "the zeros trick": Idiom(
        "m ~ dnorm(0, 1)  for (i in 1:2) { zero[i] <- 0  zero[i] ~ dpois(50 + abs(y[i] - m)) }",
        {"y": [1, 2]},
        {SMOOTH: "m"},
    ),
    "dloglik with no value": Idiom(
        "m ~ dflat()  d ~ dloglik(-pow(m - 1, 2))",
        {},
        {SMOOTH: "m"},
        "m ~ dflat()  d <- 0  d ~ dloglik(-pow(m - 1, 2))",
    ),
    "sort": Idiom(
        f"for (i in 1:3) {{ u[i] ~ dbeta(2, 1) }}  p[1:3] <- sort(u[]) {THREE_RATES}",
        THREE_COUNTS,
        {ORDERED: "u"},
    ),
    "sort of unlike nodes": Idiom(
        f"for (i in 1:3) {{ u[i] ~ dbeta(i, 1) }}  p[1:3] <- sort(u[]) {THREE_RATES}",
        THREE_COUNTS,
        {SMOOTH: "u"},
    ),
    "an order against the hierarchy": Idiom(
        "a ~ dnorm(0, 1)  b ~ dnorm(a, 1)  c ~ dnorm(b, 1)  y ~ dnorm(c, 1)  constrain c < a < b",
        {"y": 1},
        {ORDERED: "a, b, c"},
    ),
    "orders in a plate": Idiom(
        """s ~ dexp(1)  for (k in 1:2) { m[k] ~ dnorm(0, 1)  for (i in 1:2) { a[i, k] ~ dnorm(m[k], s) } }
        for (i in 1:2) { constrain a[i, 1] < a[i, 2]  y[i] ~ dnorm(a[i, 1], 1) }""",
        {"y": [1, 0]},
        {ORDERED: "a"},
    ),
    "an ordered simplex": Idiom(
        "p[1:3] ~ ddirch(a[])  k[1:3] ~ dmulti(p[], 17)  constrain p[1] < p[2]",
        THREE_COUNTS | {"a": [1, 2, 3]},
        {SMOOTH: "p"},
    ),
    "data that bound their parents": Idiom(
        "top ~ dgamma(2, 0.2)  low ~ dnorm(0, 1)  for (i in 1:2) { y[i] ~ dunif(low, top) }",
        {"y": [3, 8]},
        {"on a log scale": "top, low"},
    ),
    "bounds on a partly observed vector": Idiom(
        "for (k in 1:2) { m[k] ~ dnorm(0, 1) }  y[1:2] ~ dmnorm(m[], P[, ]) I(low[], )",
        {"y": [-1, NA], "low": [0, 0], "P": [[2, 1], [1, 2]]},
        {SMOOTH: "m, the missing elements of y"},
    ),
    "a change point": Idiom(
        "k ~ dunif(0, 4)  r ~ dexp(1)  for (i in 1:4) { y[i] ~ dpois(r + 2 * step(i - k)) }",
        {"y": [0, 1, 4, 3]},
        {SLICED: "k", SMOOTH: "r"},
    ),
    "an unbounded count": Idiom(
        "r ~ dgamma(8, 2)  n ~ dpois(r)  for (j in 1:2) { y[j] ~ dbin(0.4, n) }", {"y": [3, 1]}, {SUMMED: "n"}
    ),
    "a chain of unbounded counts that are not counted": Idiom(
        """r ~ dgamma(2, 2)  n[1] ~ dpois(4)  for (t in 2:3) { n[t] ~ dpois(r * n[t - 1]) }
        for (t in 1:3) { y[t] ~ dnorm(0.4 * n[t], 1) }""",
        {"y": [3, 1, 2]},
        {SLICED: "n"},
    ),
    "a star": Idiom(
        """on ~ dbern(0.3)  m ~ dnorm(0, 1)
        for (i in 1:4) { z[i] ~ dbern(0.2 + 0.5 * on)  y[i] ~ dnorm(m * z[i], 1) }""",
        {"y": [0, 1, 2, -1]},
        {SUMMED: "on, z"},
    ),
    "multistate recapture": Idiom(
        """s ~ dunif(0, 1)  P[1, 1:3] <- c(0.7 * s, 0.3 * s, 1 - s)  P[2, 1:3] <- c(0.1, 0.6, 0.3)
        P[3, 1:3] <- c(0, 0, 1)
        for (i in 1:2) { z[i, first[i]] <- y[i, first[i]]
          for (t in (first[i] + 1):3) { z[i, t] ~ dcat(P[z[i, t - 1], ])  y[i, t] ~ dcat(O[z[i, t], ]) } }""",
        {"first": [1, 2], "y": [[1, 3, 2], [NA, 2, 3]], "O": [[0.6, 0, 0.4], [0, 0.5, 0.5], [0, 0, 1]]},
        {SUMMED: "z"},
    ),
    "recruitment through a running product": Idiom(
        """g ~ dunif(0, 1)  z[1] ~ dbern(g)
        for (t in 2:4) { q[t - 1] <- 1 - z[t - 1]  z[t] ~ dbern(0.8 * z[t - 1] + g * prod(q[1:(t - 1)])) }
        for (t in 1:4) { y[t] ~ dbern(0.5 * z[t]) }""",
        {"y": [0, 0, 1, 0]},
        {SUMMED: "z"},
    ),
    "an unknown vector of subscripts": Idiom(
        """k ~ dcat(p[])  j ~ dbern(0.4)  b ~ dnorm(0, 1)  m[1:2] <- V[rows[k, ], j + 1]
        for (i in 1:2) { y[i] ~ dnorm(b * m[i], 1) }""",
        {"p": [1, 2], "V": [[0, 1], [2, 3], [5, 4]], "rows": [[1, 2], [3, 1]], "y": [1, 2]},
        {SUMMED: "k, j"},
    ),
    "a cohort of matrix products": Idiom(
        """P[1, 1:2] ~ ddirch(a[])  P[2, 1:2] <- c(0.1, 0.9)  m[1, 1:2] <- c(10, 0)
        for (t in 2:5) { m[t, 1:2] <- m[t - 1, 1:2] %*% P[1:2, 1:2] }  y ~ dnorm(m[5, 2], 1)""",
        {"a": [3, 1], "y": 6},
        {SMOOTH: "P"},
    ),
    "ragged ranges in every kind of function": Idiom(
        """for (k in 1:3) { b[k] ~ dnorm(0, 1) }
        for (i in 1:3) { s[i, 1:n[i]] <- sort(b[1:n[i]] * X[i, 1:n[i]])
          m[i] <- sum(b[2:n[i]]) + inprod(b[1:n[i]], X[i, 1:n[i]]) + mean(X[1:i, 1:n[i]] * b[1]) + s[i, 1]
          y[i] ~ dnorm(m[i] + sd(c(0, b[1:i])) + sum(X[1:i, 1:n[i]] * X[1:i, (4 - n[i]):3]), 1) }""",
        {"n": [2, 1, 3], "X": np.arange(9).reshape(3, 3) / 7, "y": [1, 2, 3]},
        {SMOOTH: "b"},
    ),
    "sorted blocks of equal size and unequal shape": Idiom(
        """b ~ dnorm(0, 1)  for (i in 1:3) { A[i, 1:r[i], 1:c[i]] <- b * X[1:r[i], 1:c[i]]
        y[i] ~ dnorm(A[i, r[i], c[i]], 1) }""",
        {"r": [2, 3, 1], "c": [3, 2, 1], "X": np.arange(9).reshape(3, 3), "y": [1, 2, 3]},
        {INTEGRATED: "b"},
    ),
    "a moving average with missing data": Idiom(
        """a ~ dunif(-1, 1)  e[1] <- 0
        for (t in 2:5) { y[t] ~ dnorm(a * e[t - 1], 1)  e[t] <- y[t] - a * e[t - 1] }""",
        {"y": [NA, 1, NA, 0.5, -1]},
        {SMOOTH: "a, the missing elements of y"},
    ),
}
