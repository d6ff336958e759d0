"""Whole functions as people write them for NumPy, each with what its peers need to run it."""
