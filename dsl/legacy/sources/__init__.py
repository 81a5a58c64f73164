"""Finds the model, data, starting values and run settings in files as BUGS users keep them."""

from dsl.legacy.sources.gathering import gather, gather_each
from dsl.legacy.sources.project import Note, Project, Settings
from dsl.legacy.sources.reading import holds_a_project

__all__ = ["Note", "Project", "Settings", "gather", "gather_each", "holds_a_project"]
