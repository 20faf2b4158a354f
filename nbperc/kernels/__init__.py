"""SIMD kernels and array operations for compiled code."""
