"""The standard library: `.bug` files and their example data."""
