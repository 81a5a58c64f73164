"""Markov kernels, and the one compiled loop that they compose into."""
