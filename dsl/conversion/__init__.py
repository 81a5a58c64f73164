"""Turns a legacy project into one for dsl or for JAGS."""

from dsl.conversion.converter import convert
from dsl.conversion.report import Report

__all__ = ["Report", "convert"]
