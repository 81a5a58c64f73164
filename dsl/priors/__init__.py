"""Tools to build priors, to see what they predict, and to learn how much they matter."""
