"""Score held-out observations after refitting without them: what all the validation methods share."""

from concurrent.futures import Executor

import numpy as np

from dsl.backend.analysis.prior import is_unnormalised
from dsl.backend.estimators.jobs import Scoring, predictive_losses
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Floats, Mask, joined
from dsl.backend.runtime.workers import check_executor
from dsl.evaluation.arguments import choice, doubt, observations_of, title, uncut
from dsl.evaluation.criteria import listed
from dsl.evaluation.estimates import doubt_searches, refuse_hierarchy
from dsl.evaluation.units import Units
from dsl.grammar.errors import Error
from dsl.grammar.limits import ELEMENTS, STORED_VALUES
from dsl.model import Model

LEAST_EFFECTIVE_DRAWS = 10


class Validator:
    def __init__(self, model: Model, by: object, estimate: str, loss: str, executor: Executor | None) -> None:
        self.model, self.observations, self.executor = uncut(model), observations_of(model), executor
        check_executor(executor)
        self.units = Units(self.observations, by)
        estimate, loss = (
            choice("estimate", estimate, ("bayes", "ml", "map")),
            choice("loss", loss, ("log", "squared")),
        )
        self.scoring = Scoring(estimate, loss, self.units.of)
        if estimate == "ml":
            refuse_hierarchy(model, "Maximum likelihood")

    def check_size(self, splits: float) -> None:
        STORED_VALUES.check(4.0 * splits * len(self.observations), "this many refits")

    def losses(self, training: Floats, tested: Mask, seed: np.random.SeedSequence) -> Floats:
        """All three are (splits, units). The loss is zero where a unit is not tested."""
        weights = training[:, self.units.of]
        if self.scoring.estimate == "bayes":
            self.refuse_improper(weights)
        found = predictive_losses(self.observations, weights, self.scoring, seed, self.executor)
        if self.scoring.estimate == "bayes":
            self.doubt_chains(found.converged)
        else:
            doubt_searches(self.model, found.converged)
        losses = np.where(tested, found.losses[found.places], 0.0)
        if (thin := (tested & (found.effective < LEAST_EFFECTIVE_DRAWS)[found.places]).any(axis=0)).any():
            doubt(
                f"The loss of {title(self.model)} is unreliable, and probably too high, for "
                f"{listed(self.units.names, np.asarray(thin))}: hardly any draws predict it. "
                "Score smaller units."
            )
        return losses

    def refuse_improper(self, weights: Floats) -> None:
        """A node with an improper prior has no posterior in a refit that leaves out all its data."""
        bound, cells = self.observations.model, self.observations.log_likelihoods
        flat = joined([factor.x for factor in self.model.roles.sampled if is_unnormalised(factor)])
        if flat.size and (pairs := Cone(bound.graph, [cells]).influence(flat, ELEMENTS.value)):
            from scipy.sparse import csr_array

            reads = csr_array((np.ones(len(pairs[0])), pairs), (bound.graph.size, len(flat)))[cells]
            if (bare := flat[(weights @ reads == 0).any(axis=0)]).size:
                raise Error(
                    f"{bound.listed(bare)} would be left with an improper prior and no data",
                    bound.factor_of(int(bare[0])).span,
                    "Give it a proper prior, or leave out smaller units.",
                )

    def doubt_chains(self, converged: Mask) -> None:
        if not converged.all():
            doubt(
                f"{(~converged).sum()} of {converged.size} refits of {title(self.model)} did not converge. "
                "With so few data, its priors may be too vague to sample."
            )
