from types import SimpleNamespace

import nibabel
import numpy as np
import pytest


@pytest.fixture
def haxby(reference_data, tmp_path):
    """Paths to half a slice of Haxby's first subject. The atlas splits the mask into eight regions of 10×10 voxels."""
    directory = reference_data / "haxby"
    mask = nibabel.load(directory / "mask.nii.gz")
    x, y, _ = np.indices(mask.shape)
    atlas = (mask.get_fdata() > 0) * (1 + x // 10 * 2 + y // 10)
    nibabel.Nifti1Image(atlas.astype(np.uint8), mask.affine).to_filename(tmp_path / "eight-regions.nii.gz")
    return SimpleNamespace(
        bold=directory / "bold.nii.gz",
        labels=directory / "attributes_literal.txt",
        atlas=tmp_path / "eight-regions.nii.gz",
    )
