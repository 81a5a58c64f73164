"""A BUGS compiler for Python."""
