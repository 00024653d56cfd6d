"""Errors, files, text and argument checks, which know nothing of simulation."""
