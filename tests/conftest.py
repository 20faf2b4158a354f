import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

# Seeded, and without a deadline: the first example may have to compile.
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def default_sigint_handler():
    """A background job inherits SIGINT as ignored, and its subprocesses would inherit that too."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def reference_data():
    """The directory of external data sets (PROBEN1, FANN, Haxby, Lin's), which the project does not ship."""
    if "NBPERC_REFERENCE_DATA" not in os.environ:
        pytest.skip("NBPERC_REFERENCE_DATA is not set")
    return Path(os.environ["NBPERC_REFERENCE_DATA"])
