"""Packing with continuous sizes, on empty maximal spaces: the task `pack_continuous`."""
