"""Every distribution, by the name that a model calls it."""

from dsl.backend.distributions.base import Condition, Distribution
from dsl.backend.distributions.catalogue import Ambiguous, lookup

__all__ = ["Ambiguous", "Condition", "Distribution", "lookup"]
