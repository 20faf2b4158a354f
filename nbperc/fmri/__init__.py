"""fMRI feature extraction: the mean signal of a sphere around each region's most task-related voxel."""

from nbperc.utils.extras import require_extra

try:
    require_extra("fmri", "nibabel", "Reading brain images")
except ValueError as error:  # A failed import must raise ImportError, which is what callers catch.
    raise ModuleNotFoundError(str(error), name="nibabel") from None

from nbperc.fmri.demo import make_demo
from nbperc.fmri.features import SphereFeatures
from nbperc.fmri.folds import sphere_folds

__all__ = ["SphereFeatures", "make_demo", "sphere_folds"]
