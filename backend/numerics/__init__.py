"""Special functions and linear algebra, written once against `xp` for NumPy and JAX."""
