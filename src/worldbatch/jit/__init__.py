"""The compiler: stages, SIMD types, tables and the kernel cache, on top of Numba."""
