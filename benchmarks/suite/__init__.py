"""The asv suite. docs/tracking.md describes how to run and extend it.

The suite runs against the package of any commit, so it may use only names that are stable across commits.

Every import of nbperc must be lazy. asv forks its discovery process for each benchmark; if that process has not
imported Numba, the fork is cheap and Numba's thread pool is usable in the child.
"""

import os
from pathlib import Path

from .package import compute_cache_key, find_installed_package

if "ASV_ENV_DIR" in os.environ:
    _cache_directory = Path(os.environ["ASV_ENV_DIR"], "compiled", compute_cache_key(find_installed_package()))
    os.environ["NUMBA_CACHE_DIR"] = str(_cache_directory)
