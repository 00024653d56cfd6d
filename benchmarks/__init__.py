"""Measures speed and memory, which no test does."""
