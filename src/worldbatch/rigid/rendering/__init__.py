"""Ray casting, and the cameras that are made of it. Rays go in packets, one to a SIMD lane."""
