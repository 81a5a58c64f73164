"""Integrate conjugate unknowns out of the density exactly, and draw them afterwards.

What is gone can make no funnel, no long tail and no trap, and a model with nothing left needs no chain. The
normalising constant is kept. `pairs.py` has chances, shares and rates, and `normal.py` has normal effects.
"""
