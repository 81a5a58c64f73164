"""Graphical models, plots and reports. Matplotlib, Graphviz and Jinja are imported only to draw."""
