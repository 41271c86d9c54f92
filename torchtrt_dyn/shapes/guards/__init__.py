"""Guards: what tracing assumed about sizes. Outside them, a graph is not its model."""
