"""Draw from a target. One compiled program takes the steps, and NumPy adapts it between chunks."""
