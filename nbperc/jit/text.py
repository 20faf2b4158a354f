"""Access to strings in compiled code. Numba's own indexing and comparison take seconds to compile."""

from numba.cpython.unicode import _get_code_point as get_code_point

__all__ = ["get_code_point"]
