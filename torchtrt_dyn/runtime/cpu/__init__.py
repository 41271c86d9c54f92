"""Building with no GPU, and evaluating the built network on the CPU."""
