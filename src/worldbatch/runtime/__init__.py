"""Runs compiled programs on tables in memory, on CPU threads or on CUDA."""
