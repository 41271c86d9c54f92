"""Cases, models and instruments that the tests and the benchmark share."""
