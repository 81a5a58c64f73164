"""The compiler's result: a density as a program, with its coordinates and settings by name."""
