"""Everything that is learnt before drawing: starts, modes, the metric and the step size."""
