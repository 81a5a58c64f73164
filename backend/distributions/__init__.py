"""The distributions of both dialects."""
