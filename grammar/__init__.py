"""Text in, IR out: the parser, the printer, data readers and errors. Nothing here imports JAX."""
