"""Turns a legacy project into one for dsl or for JAGS."""

from dsl.legacy.conversion.converter import convert
from dsl.legacy.conversion.report import Report

__all__ = ["Report", "convert"]
