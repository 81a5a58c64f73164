"""The dataflow graph that a model is bound to, and the scheduling and evaluation of its parts."""
