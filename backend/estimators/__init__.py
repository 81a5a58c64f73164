"""Evidence, optima and refits, all computed on the compiler's density."""
