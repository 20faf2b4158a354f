"""The BIDS inheritance principle: a metadata file applies to every image below it that has all of its entities."""

from collections.abc import Iterator
from pathlib import Path

from nbperc.fmri.images import get_image_stem

# From an image's directory up to the data set's root: func, ses-*, sub-* and the root itself.
_MAX_LEVELS = 4


def find_inherited_files(image_name: str, ending: str) -> Iterator[Path]:
    """Yield the files named `*ending` that apply to the image: the nearest directory first, then the most specific."""
    entities = _parse_entities(get_image_stem(image_name))
    if not entities:
        return
    for directory in _iter_data_set_directories(Path(image_name).absolute().parent):
        paths = [*directory.glob(f"[!.]*_{ending}"), *directory.glob(ending)]
        candidates = [(_parse_entities(path.stem), path) for path in sorted(paths)]
        applicable = [(len(required), path) for required, path in candidates if required and required <= entities]
        applicable += [(0, path) for _, path in candidates if path.name == ending]
        yield from (path for _, path in sorted(applicable, key=lambda candidate: -candidate[0]))


def _parse_entities(stem: str) -> set[str]:
    """Return the key-value pairs of a file name, such as {"sub-01", "task-faces"}."""
    return {part for part in stem.split("_") if "-" in part}


def _iter_data_set_directories(start: Path) -> Iterator[Path]:
    """Yield `start` and its ancestors up to the data set's root, which is the parent of the subject's directory."""
    directories = [start, *start.parents][:_MAX_LEVELS]
    subject_level = next((i for i, directory in enumerate(directories) if directory.name.startswith("sub-")), -1)
    yield from directories[: subject_level + 2]
