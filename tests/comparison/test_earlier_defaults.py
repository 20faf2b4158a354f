"""A study from before the dual form of LM and the present defaults of `de` is extended with its own behaviour."""

import shutil
import warnings
from pathlib import Path

import pytest

from nbperc import compare, load_result

LEARNERS = ["lm", "de", "pso-lm"]


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(Path(__file__).parent / "stored" / "format-1-earlier-defaults", tmp_path / "study")


def extend_study(directory, learners, seeds, **arguments):
    return compare(learners, "xor", seeds=seeds, max_passes=3000, out=directory, write_report=False, **arguments)


def get_passes(result, seed):
    return result.runs.query("seed == @seed").set_index("learner")["passes"].to_dict()


def test_added_seed_equals_that_of_the_earlier_release(directory):
    extend_study(directory, LEARNERS, 2)  # The conversion to format version 2 must keep the behaviour too.
    assert get_passes(extend_study(directory, LEARNERS, 3), 2) == {"lm": 56, "de": 1150, "pso-lm": 880}


def test_replaced_learners_have_the_present_behaviour(directory):
    expected = get_passes(compare(LEARNERS, "xor", seeds=3, max_passes=3000), 2)
    extend_study(directory, LEARNERS, 2)
    extend_study(directory, LEARNERS, 2, replace=LEARNERS)
    assert get_passes(extend_study(directory, LEARNERS, 3), 2) == expected
    assert expected["lm"] < 56


@pytest.mark.parametrize(("spec", "message"), [("de:population=20", "was 50 and is now 20"), ("de:bound=2", "bound=2")])
def test_explicit_change_is_a_conflict(directory, spec, message):
    with pytest.raises(ValueError, match=message):
        extend_study(directory, {"de": spec}, 3)


@pytest.mark.parametrize("label", LEARNERS)
def test_refit_repeats_stored_run(directory, label):
    result = load_result(directory)
    with warnings.catch_warnings(action="ignore"):  # The loss can differ by amplified rounding.
        assert result.refit_model(label, "xor", 1).n_passes_ == get_passes(result, 1)[label]
