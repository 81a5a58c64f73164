"""Hypothesis strategies that write whole models, each with data.

A model grows one feature at a time. Each feature may use the terms that earlier ones offered, under the
counters i (units, in 1:N) and t (times, in 1:T). The statements are shuffled at the end.
"""

import numpy as np
from hypothesis import strategies as st

LOOPS = {"i": "for (i in 1:N)", "t": "for (t in 1:T)"}
MOST_STATES = 150  # that the oracle has to enumerate
PRIORS = (
    "dnorm({x}, {positive})",
    "dnorm({x}, {positive}) T(-1, )",
    "dnorm({x}, {positive}) T(-2, 1 + {positive})",
    "dnorm({x}, 2) I(, 1.5)",
    "dnorm({x}, 1) I(-1, )",
    "dt({x}, {positive}, 4)",
    "dlogis({x}, 2)",
    "dlnorm({x}, 4 + {positive})",
    "dgamma(2, {positive})",
    "dgamma(1 + {positive}, 2) T(0.1, 3)",
    "dbeta({positive} + 1, 2)",
    "dunif(-1, {positive})",
)
# Each with the values that it is observed to take.
LIKELIHOODS = (
    ("dnorm({x}, {positive})", (-0.5, 0.25, 1.0)),
    ("dnorm({x}, 1) T(-1, )", (-0.5, 0.25)),
    ("dnorm({x}, {positive}) I(0.5, )", (-0.5, 1.0)),
    ("dweib(1.5, {positive}) T(0.1, ) C(1, )", (0.2, 0.7)),
    ("dexp({positive}) C(0.5, 2)", (0.3, 1.1)),
    ("dlnorm({x}, 2)", (0.5, 2.0)),
    ("dbern({chance})", (0, 1)),
    ("dbin({chance}, 3)", (0, 1, 3)),
    ("dpois({positive})", (0, 1, 4)),
    ("dpois({positive}) T(1, 5)", (1, 2, 5)),
    ("dnegbin({chance}, 2)", (0, 3)),
)
# Priors, and the likelihoods in which an unknown @ may be conjugate to them.
CONJUGATE_PAIRS = (
    (
        ("dbeta(1 + {positive}, 2)", "dunif(0, 1)"),
        (
            ("dbern(@)", (0, 1)),
            ("dbin(@, 3)", (0, 1, 3)),
            ("dbin(1 - @, 4)", (0, 2)),
            ("dbern(@ / 2)", (0, 1)),
        ),
    ),
    (
        ("dgamma(1 + {positive}, {positive})", "dexp({positive})"),
        (
            ("dpois(@)", (0, 4)),
            ("dpois(2 * @ * {positive})", (0, 1, 4)),
            ("dexp(@ / {positive})", (0.3, 1.1)),
        ),
    ),
)


class Writer:
    def __init__(self, random, most_units):
        self.random, self.statements, self.count, self.states = random, [], 0, 1
        units, times = random.randint(1, most_units), random.randint(3, most_units + 2)
        self.sizes = {"i": units, "t": times}
        self.data = {
            "N": units,
            "T": times,
            "g": [random.randint(1, 2) for _ in range(units)],
            "last": [random.randint(1, times) for _ in range(units)],
            "when": random.sample(range(1, times + 1), times),
            "X": np.sin(np.arange(units * times) + 1.0).reshape(units, times),
        }
        self.terms = [("", "0.3"), ("i", "X[i, 2]"), ("t", "t / T"), ("it", "X[i, t]")]

    def fresh(self):
        self.count += 1
        return f"v{self.count}"

    def add(self, scope, statement):
        for counter in self.random.sample(scope, len(scope)):
            statement = f"{LOOPS[counter]} {{ {statement} }}"
        self.statements.append(statement)

    def scope(self):
        return self.random.choice(["", "i", "t", "it"])

    def term(self, scope):
        usable = [text for needs, text in self.terms if set(needs) <= set(scope)]
        return self.random.choice(usable[-3:] if self.random.random() < 0.6 else usable)

    def expression(self, scope):
        forms = ("{}", "{}", "0.5 * {} + {}", "{} * sin({})", "-tanh({}) / 2", "{} / (2 + cos({}))")
        return "(" + self.random.choice(forms).format(self.term(scope), self.term(scope)) + ")"

    def fill(self, template, scope):
        x, y = self.expression(scope), f"tanh({self.expression(scope)})"
        positive = self.random.choice(["1.5", f"exp({y})", f"(0.5 + pow({y}, 2))", f"2 * exp({y})"])
        chance = self.random.choice([f"ilogit({y})", f"phi({y})", f"0.9 * ilogit({y})"])
        return template.format(x=f"tanh({x})" if "I(" in template else x, positive=positive, chance=chance)

    def node(self, scope):
        name = self.fresh()
        return name, f"{name}[{', '.join(scope)}]" if scope else name

    def offer(self, scope, name):
        """Some ways to read a variable that is defined for all of its scope."""
        readings = {
            "": [("", "{}")],
            "i": [("i", "{}[i]"), ("", "mean({}[])"), ("i", "{}[N + 1 - i]"), ("i", "sum({}[1:i])")],
            "t": [("t", "{}[t]"), ("t", "{}[when[t]]"), ("i", "{}[last[i]]"), ("i", "mean({}[1:last[i]])")],
            "it": [("it", "{}[i, t]"), ("i", "inprod({}[i, ], X[i, ])"), ("it", "max({}[i, t:T])")],
        }[scope]
        chosen = [*self.random.sample(readings, 1), *readings[:1]]
        self.terms += [(needs, text.format(name)) for needs, text in chosen]

    def prior(self):
        scope = self.scope()
        name, target = self.node(scope)
        self.add(scope, f"{target} ~ {self.fill(self.random.choice(PRIORS), scope)}")
        self.offer(scope, name)

    def groups(self):
        name = self.fresh()
        self.statements.append(
            f"for (k in 1:2) {{ {name}[k] ~ {self.fill(self.random.choice(PRIORS), '')} }}"
        )
        self.terms += [("", f"{name}[2]"), ("i", f"{name}[g[i]]")]

    def derived(self):
        scope = self.scope()
        name, target = self.node(scope)
        link = self.random.choice(["{}", "log({})", "logit({})", "probit({})", "cloglog({})"])
        self.add(scope, f"{link.format(target)} <- tanh({self.expression(scope)})")
        self.offer(scope, name)

    def recurrence(self):
        """One or two series that feed each other, forwards or backwards, with one lag or two."""
        plate, names = self.random.choice(["", "i"]), [self.fresh() for _ in range(self.random.randint(1, 2))]
        lag, sign, row = self.random.randint(1, 2), self.random.choice("-+"), "i, " * len(plate)
        first, rest = (
            (f"1:{lag}", f"{lag + 1}:T") if sign == "-" else (f"(T - {lag - 1}):T", f"1:(T - {lag})")
        )
        for place, name in enumerate(names):
            previous = f"{names[0]}[{row}t]" if place else f"{names[-1]}[{row}t {sign} 1]"
            mean = f"0.4 * {name}[{row}t {sign} {lag}] + sin({previous}) * {self.expression(plate + 't')}"
            for times, value in ((first, self.expression(plate)), (rest, mean)):
                form = self.random.choice(
                    ["<- {}", "~ dnorm({}, 2)", self.fill("~ dnorm({{}}, {positive})", plate)]
                )
                self.add(plate, f"for (t in {times}) {{ {name}[{row}t] {form.format(value)} }}")
        for name in names:
            self.offer(plate + "t", name)

    def mixed_array(self):
        """A datum, a computed element, and stochastic ones of which some are observed."""
        name, rest = self.fresh(), self.sizes["t"] - 2
        self.data[name] = [0.7, None, *(self.random.choice([None, 0.4]) for _ in range(rest))]
        self.add("", f"{name}[2] <- {name}[1] * {self.expression('')}")
        self.add("", f"for (t in 3:T) {{ {name}[t] ~ dnorm({name}[t - 1] + {self.expression('t')}, 1) }}")
        self.offer("t", name)

    def likelihood(self):
        self.observe(self.scope(), *self.random.choice(LIKELIHOODS))

    def observe(self, scope, template, values):
        name, target = self.node(scope)
        shape = [self.sizes[counter] for counter in scope]
        observed = [self.random.choice([*values, *values, np.nan]) for _ in range(int(np.prod(shape)))]
        self.data[name] = np.reshape(observed, shape)
        statement = f"{target} ~ {self.fill(template, scope)}"
        if scope == "it" and self.random.random() < 0.5:  # ragged, and empty for some units
            self.add("i", f"for (t in 2:last[i]) {{ {statement} }}")
        else:
            self.add(scope, statement)

    def affordable(self, states, scope):
        states **= int(np.prod([self.sizes[counter] for counter in scope]))
        fits = self.states * states <= MOST_STATES
        self.states *= states if fits else 1
        return fits

    def indicator(self):
        scope, (states, template) = (
            self.scope(),
            self.random.choice(
                [(2, "dbern({chance})"), (3, "dbin({chance}, 2)"), (4, "dpois({positive}) T(1, 3)")]
            ),
        )
        if self.affordable(states, scope):
            name, target = self.node(scope)
            self.add(scope, f"{target} ~ {self.fill(template, scope)}")
            self.offer(scope, name)

    def label(self):
        if self.affordable(3, scope := self.random.choice(["", "i"])):
            (_, target), weights, means = self.node(scope), self.fresh(), self.fresh()
            self.add("", f"{weights}[1:3] <- c(1, {self.fill('{positive}', '')}, {self.random.choice('02')})")
            self.add("", f"for (k in 1:3) {{ {means}[k] ~ dnorm(k - 2, 4) }}")
            self.add(scope, f"{target} ~ dcat({weights}[])")
            self.terms += [(scope, f"equals({target}, 2)"), (scope, f"{means}[{target}]")]

    def chain(self):
        if self.affordable(2, "t"):
            name, stay = self.fresh(), self.fill("{chance}", "t")
            self.data[name] = [self.random.choice([None, None, 1]) for _ in range(self.sizes["t"])]
            self.add("", f"{name}[1] ~ dbern(0.6)")
            step = self.random.choice([f"{name}[t - 1] * {stay}", f"0.2 + 0.7 * {name}[t - 1] * {stay}"])
            self.add("", f"for (t in 2:T) {{ {name}[t] ~ dbern({step}) }}")
            self.offer("t", name)

    def ordered(self):
        """A series under a total, partial or indirect order, which may be of counts."""
        discrete = self.random.random() < 0.3 and self.affordable(3, "t")
        name, prior = self.fresh(), self.random.choice(["dnorm({x}, {positive})", "dgamma(2, {positive})"])
        self.add("t", f"{name}[t] ~ {self.fill('dbin({chance}, 2)' if discrete else prior, 't')}")
        constraints = (
            "for (t in 2:T) {{ constrain {0}[t - 1] <= {0}[t] }}",
            "for (t in 2:T) {{ constrain {0}[when[t - 1]] >= {0}[when[t]] }}",
            "for (t in 2:T) {{ constrain {0}[1] <= {0}[t] }}",
            "constrain 0.2 < {0}[1] <= {0}[3] < 2.5\nconstrain {0}[2] <= {0}[3]",
            "constrain {0}[1] + {0}[2] > {0}[3]",
            "constrain max({0}[1], {0}[2]) <= {0}[3]",
            "constrain {0}[2] > tanh({1})",
        )
        self.add("", self.random.choice(constraints).format(name, self.expression("")))
        self.offer("t", name)

    def within(self, scope):
        return self.random.choice([inner for inner in ("", "i", "t", "it") if set(inner) <= set(scope)])

    def effect(self, scope, depth=0):
        """A normal unknown, whose mean may be linear in others."""
        mean = self.linear(scope, depth + 1) if depth < 2 and self.random.random() < 0.4 else "{x}"
        _, target = self.node(scope)
        self.add(scope, f"{target} ~ {self.fill(f'dnorm({mean}, {{positive}})', scope)}")
        return target

    def linear(self, scope, depth=0):
        forms = (
            "{}",
            "{} * {{x}}",
            "({{x}} - {}) / {{positive}}",
            "ifelse({{x}} > 0.2, {0}, 1 - {0})",
            "-2 * {}",
        )
        effects = [self.effect(self.within(scope), depth) for _ in range(self.random.randint(1, 2))]
        if self.random.random() < 0.15:  # then it may be read elsewhere, and not linearly
            self.terms.append((scope, effects[0]))
        return " + ".join(self.random.choice(forms).format(effect) for effect in effects)

    def normal_effects(self):
        scope = self.scope()
        mean = self.linear(scope)
        for _ in range(self.random.randint(1, 2)):
            distribution = self.random.choice(["dnorm", "dnorm", "dlnorm"])
            self.observe(scope, f"{distribution}({mean}, {{positive}})", (0.25, 1.0, 2.5))

    def vector_effects(self):
        name, matrix, centre = self.fresh(), self.fresh(), self.effect("")
        self.add(
            "",
            f"{matrix}[1, 1:2] <- c(1 + {self.fill('{positive}', '')}, 0.6)\n{matrix}[2, 1:2] <- c(0.6, 1)",
        )
        self.add("i", f"{name}[i, 1:2] ~ dmnorm(c({centre}, 0.5), {matrix}[, ])")
        self.observe("it", f"dnorm(inprod({name}[i, ], c(1, {{x}})), {{positive}})", (-0.5, 0.25, 1.0))

    def conjugate_pair(self):
        scope, (priors, likelihoods) = self.scope(), self.random.choice(CONJUGATE_PAIRS)
        _, target = self.node(own := self.within(scope))
        self.add(own, f"{target} ~ {self.fill(self.random.choice(priors), own)}")
        if self.random.random() < 0.3:  # a second unknown of the same kind multiplies it
            other = self.fresh()
            self.add("", f"{other} ~ {self.fill(self.random.choice(priors), '')}")
            target = f"({other} * {target} * 0.5)"
        for template, values in self.random.sample(likelihoods, self.random.randint(1, 2)):
            self.observe(scope, template.replace("@", target), values)

    def shares(self):
        name, shapes = self.fresh(), self.fill("c(1, 1 + {positive}, 2)", "i")
        self.add("i", f"{name}[i, 1:3] ~ ddirch({shapes})")
        self.observe("it", f"dcat({name}[i, ])", (1, 2, 3))

    def ones_trick(self):
        """Two unknowns that a Bernoulli observation keeps in order, one of which may be a threshold."""
        low, high, one = self.effect(""), self.effect(""), self.fresh()
        self.data[one] = 1
        self.add("", f"{one} ~ dbern(step({high} - {low}))")
        self.terms += [("", high), ("it", self.random.choice([low, f"step(X[i, t] - {low})"]))]

    def sorted_pair(self):
        raw, name = self.fresh(), self.fresh()
        self.add("", f"for (k in 1:2) {{ {raw}[k] ~ dnorm(0.5, 2) }}\n{name}[1:2] <- sort({raw}[])")
        self.observe("i", f"dnorm({name}[g[i]], 2)", (-0.5, 0.25, 1.0))

    def finish(self):
        self.random.shuffle(self.statements)
        return "model {\n" + "\n".join(self.statements) + "\n}", self.data


SMOOTH = (Writer.prior, Writer.groups, Writer.derived, Writer.recurrence, Writer.mixed_array)
DISCRETE = (Writer.indicator, Writer.label, Writer.chain)
CONJUGATE = (Writer.normal_effects, Writer.vector_effects, Writer.conjugate_pair, Writer.shares)
IDIOMS = (Writer.ones_trick, Writer.sorted_pair)


def write_model(random, features, most_units):
    """It has one of the given features, and any others."""
    writer = Writer(random, most_units)
    chosen = [
        random.choice(features),
        *(random.choice(features + SMOOTH) for _ in range(random.randint(1, 3))),
    ]
    for feature in (Writer.prior, *random.sample(chosen, len(chosen))):
        feature(writer)
        if random.random() < 0.4:
            writer.likelihood()
    writer.likelihood()
    return writer.finish()


def models(features, most_units):
    return st.randoms(use_true_random=True).map(lambda random: write_model(random, features, most_units))


smooth_models = models(SMOOTH, 3)
discrete_models = models(DISCRETE, 2)
constrained_models = models((Writer.ordered, Writer.ordered, *DISCRETE), 2)
conjugate_models = models((*CONJUGATE, Writer.normal_effects, Writer.conjugate_pair, Writer.indicator), 3)
any_models = models((*CONJUGATE, *DISCRETE, *IDIOMS, *IDIOMS, Writer.ordered), 2)
