"""Questions about a bound model, each answered once."""
