"""IR in, draws out: binding, graph rewrites, lowering to JAX and sampling."""
