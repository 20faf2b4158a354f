"""Infer the roles of an array file's variables from their names."""

import re
from collections.abc import Iterator

from numpy.typing import NDArray

TARGET_VARIABLE = re.compile(r"[yt]|.*(targets?|labels?|outputs?|class|classes|response)", re.IGNORECASE)
INPUT_VARIABLE = re.compile(r"[xp]|.*(inputs?|features|data)", re.IGNORECASE)
HEADER_VARIABLE = re.compile(r"(feature|input|column|variable|var)_?names|columns|names|header", re.IGNORECASE)
_SPLIT_AFFIX = re.compile(r"(train|val(?:id(?:ation)?)?|test)(?:ing)?", re.IGNORECASE)
_ROW_SELECTOR = re.compile(r"inds?|idxs?|ids?|index(es)?|indices|mask|rows", re.IGNORECASE)


def find_split_variables(variables: dict[str, NDArray]) -> tuple[list[dict[str, str]], list[str]]:
    """Return `(splits, metadata_names)`.

    `splits` maps stems to variable names for the training, validation and test rows: X_train has the stem X. It is
    empty unless the file stores its examples that way. An affix counts only if its stem has both a training and a test
    variable, so `strain` has none. `metadata_names` are the variables that only describe a split, such as trainInd.
    """
    parses = [(name, split, stem) for name in variables for split, stem in _iter_affixes(name)]
    training, validation, test = (
        {stem: name for name, split, stem in parses if split == key} for key in ("tr", "va", "te")
    )
    paired_stems = training.keys() & test.keys()
    stems = {stem for stem in paired_stems if variables[training[stem]].size > 1 and not _ROW_SELECTOR.fullmatch(stem)}
    input_stems = [stem for stem in stems if not TARGET_VARIABLE.fullmatch(stem)]
    has_inputs = any(
        len(stems) > 1 or INPUT_VARIABLE.fullmatch(stem) or variables[training[stem]].squeeze().ndim > 1
        for stem in input_stems
    )
    if not has_inputs:
        metadata_stems = paired_stems.difference(input_stems)
        return [], [name for name, _, stem in parses if stem in metadata_stems]
    # Retain an unpaired input or target, so that the caller reports the mismatch.
    stems |= {stem for _, _, stem in parses if TARGET_VARIABLE.fullmatch(stem) or INPUT_VARIABLE.fullmatch(stem)}
    return [{stem: name for stem, name in split.items() if stem in stems} for split in (training, validation, test)], []


def _iter_affixes(name: str) -> Iterator[tuple[str, str]]:
    """Yield the first two letters of each possible split affix in `name`, and the stem that remains without it."""
    for match in _SPLIT_AFFIX.finditer(name):
        yield (
            match[1][:2].lower(),
            name[: match.start()].removesuffix("_") + name[match.end() :].removeprefix("_") or "x",
        )
