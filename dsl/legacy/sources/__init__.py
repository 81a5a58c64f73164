"""Finds the model, data, starting values and run settings in files as BUGS users keep them."""

from dsl.legacy.sources.gathering import gather
from dsl.legacy.sources.project import Note, Project, Settings

__all__ = ["Note", "Project", "Settings", "gather"]
