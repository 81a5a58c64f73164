"""Rewrite a bound model into the density that the sampler sees. Nothing here imports JAX."""
