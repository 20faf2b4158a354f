"""The learner registry, spec parsing and `nbperc list`."""

import subprocess
import sys

import numpy as np
import pytest

import nbperc
from nbperc import catalog
from nbperc.cli import main
from nbperc.solvers import PSO

NAMES_BY_FAMILY = {
    "perceptron": "pla pocket kernel-perceptron kernel-pocket averaged voted pa cw arow scw",
    "backpropagation": "bp gd momentum adaptive-rate momentum-adaptive rprop quickprop adaptive-size adam sgd muon",
    "second-order": "cg scg bfgs lbfgs oss lm bayesian-lm",
    "population": "pso ga de cmaes pso-lm pso-topology random-search gwo woa abc annealing cso crfmnes shade",
}


def run_list_command(capsys, *arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(["list", *arguments])
    captured = capsys.readouterr()
    return exit_info.value.code, captured.out + captured.err


def run_python(*arguments):
    """Run a new interpreter and return its standard output."""
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout


def test_each_family_has_its_documented_names():
    assert {family: set(catalog.expand(family)) for family in catalog.FAMILIES} == {
        family: set(names.split()) for family, names in NAMES_BY_FAMILY.items()
    }
    assert catalog.expand("all") == [*catalog.get_perceptron_classes(), *catalog.SOLVERS]
    assert catalog.expand("pa:C=2") == ["pa:C=2"]


@pytest.mark.parametrize("name", catalog.expand("all"))
def test_every_variant_round_trips_through_its_label(name):
    for spec in catalog.variants(name):
        learner = catalog.create_learner(spec)
        assert learner.name == name
        assert catalog.get_label(learner, learner) == catalog.get_label(f" {spec} ", learner) == spec


def test_create_learner_returns_validated_unfitted_copy_of_perceptron():
    fitted = nbperc.PassiveAggressive(variant="pa2", C=np.int64(2)).fit([[0.0], [1.0]], [0, 1])
    for spec in fitted, "pa: variant=pa2, C=2":
        learner = catalog.create_learner(spec)
        assert repr(learner) == "PassiveAggressive(C=2.0, variant='pa2')"
        assert not hasattr(learner, "coef_")
    assert isinstance(catalog.create_learner(nbperc.AROW), nbperc.AROW)


@pytest.mark.parametrize("name", catalog.get_perceptron_classes())
def test_perceptron_search_space_contains_only_valid_values(name):
    cls = catalog.get_perceptron_classes()[name]
    assert getattr(nbperc, cls.__name__) is cls
    for parameter, space in cls.tuning.items():
        assert all(getattr(cls(**{parameter: value}).validate(), parameter) == value for value in space)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("pockt", "Did you mean 'pocket'"),
        ("rporp", "Did you mean 'rprop'"),
        ("zzz", "Choose from: pla, pocket.*lm"),
        ("trainlm", "The nbperc equivalent is 'lm'"),
        ("learnp", "The nbperc equivalent is 'pla'"),
        ("pa:varient=pa2", "Did you mean 'variant'"),
        ("pa:c=2", "Did you mean 'C'"),
        ("pso:populaton=5", "Did you mean 'population'"),
        ("pa:variant=pa3", "Unknown pa's variant 'pa3'"),
        ("cw:confidence=0.5", "above 0.5 and below 1"),
        ("pa:C", "'C' has no value"),
        ("pa:C=1,C=2", "specified more than once"),
        ("pso:refine=pla", "pla is a perceptron"),
        ("solver.py", "Expected a class name after the file path"),
        (3, "A learner must be a name"),
    ],
)
def test_invalid_spec_raises_descriptive_error(spec, message):
    with pytest.raises(ValueError, match=message):
        catalog.create_learner(spec)


@pytest.mark.parametrize("solver", ["pocket", nbperc.PocketPerceptron()])
def test_perceptron_is_rejected_as_solver(solver):
    with pytest.raises(ValueError, match=r"cannot train a network\. Use nbperc\.PocketPerceptron"):
        nbperc.MLPClassifier(solver=solver).fit([[0.0], [1.0]], [0, 1])


@pytest.mark.parametrize(
    ("spec", "label"),
    [
        ("solvers/wolf.py:GreyWolf:population=5", "GreyWolf:population=5"),
        (r"C:\solvers\wolf.py:GreyWolf", "GreyWolf"),
        ("pso:refine=solver.py:Custom", "pso:refine=solver.py:Custom"),
    ],
)
def test_label_omits_only_leading_file_path(spec, label):
    assert catalog.get_label(spec, PSO()) == label


@pytest.mark.parametrize("flags", [[], ["-X", "lazy_imports=all"]], ids=["default", "lazy"])
def test_creating_a_solver_does_not_import_scikit_learn(flags):
    code = "import sys; from nbperc import catalog; catalog.create_solver('lm'); print('sklearn' in sys.modules)"
    assert run_python(*flags, "-c", code) == "False\n"


def test_catalogue_is_complete_when_all_imports_are_lazy():
    code = "from nbperc import catalog; print(*catalog.expand('all'))"
    assert run_python("-X", "lazy_imports=all", "-c", code).split() == catalog.expand("all")


def test_list_shows_all_learners_and_datasets(capsys):
    status, text = run_list_command(capsys)
    assert status == 0
    first_words = {line.split()[0] for line in text.splitlines() if line.strip()}
    assert {*catalog.FAMILIES, *catalog.expand("all")} <= first_words
    assert "sonar" in text


@pytest.mark.parametrize("name", catalog.expand("all"))
def test_list_shows_options_in_spec_syntax(name, capsys):
    status, text = run_list_command(capsys, name)
    _title, *option_lines = text.strip().splitlines()
    assignments = [line.split()[0] for line in option_lines]
    learner, default_learner = catalog.create_learner(f"{name}:{','.join(assignments)}"), catalog.create_learner(name)
    assert (status, len(assignments), repr(learner)) == (0, len(default_learner.options), repr(default_learner))


def test_list_filters_by_family_and_suggests_closest_name(capsys):
    status, text = run_list_command(capsys, "second-order")
    assert (status, "lbfgs" in text, "pocket" in text) == (0, True, False)
    assert run_list_command(capsys, "votd") == (2, "nbperc: Unknown learner 'votd'. Did you mean 'voted'?\n")
