"""The rewrites that turn a bound model into a density on unconstrained coordinates."""
