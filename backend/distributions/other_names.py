"""What Stan, PyMC and textbooks call the common distributions, for messages to those who write that."""

OTHER_NAMES = {
    "dnorm": ("normal", "norm", "gaussian"),
    "dlnorm": ("lognormal", "lognorm"),
    "dmnorm": ("multinormal", "mvnormal", "mvnorm"),
    "dt": ("studentt", "student"),
    "dunif": ("uniform", "unif"),
    "dgamma": ("gamma",),
    "dbeta": ("beta",),
    "dexp": ("exponential", "exp"),
    "ddexp": ("doubleexponential", "laplace"),
    "dlogis": ("logistic",),
    "dweib": ("weibull",),
    "dbern": ("bernoulli", "bern"),
    "dbin": ("binomial", "binom"),
    "dpois": ("poisson", "pois"),
    "dcat": ("categorical",),
    "dmulti": ("multinomial", "multinom"),
    "ddirch": ("dirichlet",),
    "dwish": ("wishart",),
}


def bugs_name(word: str) -> str | None:
    """`dnorm` for `Normal` or `dnormal`. Its parameters may differ, so a hint has to show them."""
    bare = word.lower().replace("_", "").replace(".", "")
    spellings = {bare, bare.removeprefix("d")}
    return next((name for name, others in OTHER_NAMES.items() if spellings & set(others)), None)
