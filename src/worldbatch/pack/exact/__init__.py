"""Container loading in real units: exact geometry, static equilibrium, and plans for orders."""
