"""Rounding with error feedback: later weights of a row make up for the errors of earlier ones."""
