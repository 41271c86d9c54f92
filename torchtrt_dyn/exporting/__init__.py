"""A model and its ranges in, a program out."""
