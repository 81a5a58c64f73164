"""Summing out discrete unknowns, and drawing them afterwards."""
