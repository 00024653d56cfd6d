"""Other libraries' interfaces, and the peers' programs and weights."""
