"""Every use of Numba's internals: the compile decorator, its cache, shared structs and SIMD code generation."""
