"""The kernels at the vector widths of other processors: 16 bytes (NEON), 32 (AVX2) and 64 (AVX-512)."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from nbperc.jit.processor import VECTOR_BYTES
from tests.kernels.test_linear_algebra import check_cholesky
from tests.network.cases import OUTPUT_LOSS_PAIRS, TOLERANCES, make_random_case
from tests.network.test_gradient import check_curvature, check_gradient
from tests.network.test_online import check_epochs


def check_all_kernels():
    for size in 1, 7, 24, 53:
        check_cholesky(size)
    for dtype in TOLERANCES:
        check_gradient(*make_random_case(7, (37, 63, 50, 2)), dtype)
        for output, loss in OUTPUT_LOSS_PAIRS:
            for row_count, sizes in (1, (1, 2)), (5, (3, 13, 4)), (49, (9, 8, 2)), (389, (5, 17, 6, 3)):
                network, weights = make_random_case(row_count, sizes, "tanh", output, loss, alpha=0.3)
                check_gradient(network, weights, dtype)
                check_epochs(network.select_rows(range(min(row_count, 5))), weights, dtype)
                if loss == "squared_error":
                    check_curvature(network, weights, dtype)


@pytest.mark.parametrize("vector_bytes", sorted({16, 32, 64} - {VECTOR_BYTES}))
def test_kernels_match_reference_at_other_vector_widths(vector_bytes):
    code = "from tests.network.test_vector_widths import *; check_all_kernels(); print(VECTOR_BYTES)"
    environment = os.environ | {"NBPERC_VECTOR_BYTES": str(vector_bytes)}
    root = Path(__file__).parents[2]
    result = subprocess.run([sys.executable, "-c", code], env=environment, cwd=root, capture_output=True, text=True)
    assert result.stdout.strip() == str(vector_bytes), result.stderr
