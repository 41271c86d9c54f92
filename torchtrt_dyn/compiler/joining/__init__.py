"""Several traces of one model, each right for some sizes, made into one graph."""
