"""Every distribution, by the name that a model calls it."""

from dsl.backend.distributions.base import Condition, Distribution
from dsl.backend.distributions.catalogue import REGISTERED, Ambiguous, lookup
from dsl.backend.distributions.custom import register_distribution

__all__ = ["REGISTERED", "Ambiguous", "Condition", "Distribution", "lookup", "register_distribution"]
