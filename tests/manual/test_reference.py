"""docs/reference.md lists exactly the public names, parameters, defaults, methods and fitted attributes.

Each list on that page follows a bold label: Parameters, Methods, Attributes, Functions or Names. In a section on
several classes, a parameter list is labelled with the classes that it applies to, or with All.
"""

import dataclasses
import inspect
import re
from collections import defaultdict

import pytest

import nbperc
from nbperc import catalog, errors, fmri, solvers, tables
from nbperc.comparison.result import Result
from nbperc.data.datasets import Attachment
from nbperc.storage.export import as_python
from tests.manual.pages import ROOT, find_code_spans, find_defined_terms, read_text

PUBLIC_OBJECTS = {
    **{name: getattr(module, name) for module in (nbperc, fmri, tables) for name in module.__all__},
    **{name: value for name, value in vars(solvers).items() if name[0] != "_" and not inspect.ismodule(value)},
    **{
        value.__name__: value
        for value in (Result, Attachment, as_python, errors.UnfitLearnerError, errors.ExtrapolationWarning)
    },
}
# Users do not call these, so their parameters are not documented.
NAMES_WITHOUT_SIGNATURE = {
    "Solver",
    "PopulationSolver",
    "PythonSolver",
    "Objective",
    "Needs",
    "njit",
    "Result",
    "Table",
}
# These have no leading underscore because other modules use them, but they are not public.
INTERNAL_MEMBERS = {
    *("validate", "format_spec", "get_changed_options"),  # Learner
    *("restrict_categories", "apply_schema", "schema"),  # Table
    *("write_report", "attachments", "records", "datasets", "comparisons", "rankings"),  # Result
    *("run_configs", "score_summaries"),  # Result
}
REQUIRED = "required"

PAGE = read_text("reference.md")
PREFACE, *SECTIONS = re.split(r"^##+ ", PAGE, flags=re.MULTILINE)


def describe_signature(signature):
    """Return the name, kind and default of each parameter, in order."""
    return [
        (name, parameter.kind, REQUIRED if parameter.default is parameter.empty else repr(parameter.default))
        for name, parameter in signature.parameters.items()
        if name != "self"
    ]


def parse_signature(text):
    """Describe a parameter list such as "a, *, b=1, **rest"."""
    return describe_signature(inspect.signature(eval(f"lambda {text}: 0", {})))


def get_defaults(target):
    if hasattr(target, "options"):
        return {name: repr(option.default) for name, option in target.options.items()}
    fields = dataclasses.fields(target) if dataclasses.is_dataclass(target) else ()
    factory_defaults = {
        field.name: repr(field.default_factory()) for field in fields if callable(field.default_factory)
    }
    return {name: default for name, _, default in describe_signature(inspect.signature(target))} | factory_defaults


def get_heading(section):
    return section.partition("\n")[0]


def parse_lists(text):
    """Return the label and the defined terms of each labelled list."""
    lists = re.findall(r"^\*\*(.+)\*\*\n\n((?:[- ] .*\n)+)", text, re.MULTILINE)
    return [(label, find_defined_terms(items)) for label, items in lists]


def find_terms(text, *labels):
    return [term for label, terms in parse_lists(text) if label in labels for term in terms]


def find_documented_names(section):
    """Return the names in the section's heading, or else the classes in its list labels."""
    class_names = [name for label, _ in parse_lists(section) for name in find_code_spans(label)]
    return find_code_spans(get_heading(section)) or list(dict.fromkeys(class_names))


def parse_documented_defaults():
    """Return the documented default of each parameter, by class or function name."""
    defaults = defaultdict(dict)
    for section in SECTIONS:
        for label, terms in parse_lists(section):
            owners = find_documented_names(section) if label in ("Parameters", "All") else find_code_spans(label)
            for owner in owners:
                for name, _, default in (parameter for term in terms for parameter in parse_signature(term)):
                    assert name not in defaults[owner], f"{owner}'s {name} is listed twice"
                    defaults[owner][name] = default
    return defaults


def parse_documented_signatures(text, *labels):
    matches = (re.fullmatch(r"(\w+)\((.*)\)", term) for term in find_terms(text, *labels))
    return {match[1]: parse_signature(match[2]) for match in matches if match}


CLASS_SECTIONS = [section for section in SECTIONS if find_terms(section, "Methods", "Attributes")]
DOCUMENTED_FUNCTIONS = parse_documented_signatures(PAGE, "Functions", "Names")
DOCUMENTED_DEFAULTS = parse_documented_defaults()


def test_documented_names_equal_public_names():
    names = {name for section in SECTIONS for name in find_documented_names(section)}
    names |= {term.partition("(")[0] for term in find_terms(PAGE, "Names")} - {"MemoryError", "ValueError"}
    assert names | DOCUMENTED_FUNCTIONS.keys() == PUBLIC_OBJECTS.keys()


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_parameters_and_defaults_match_code(name):
    target = PUBLIC_OBJECTS[name]
    assert target.__doc__, f"{name} has no docstring"
    if name in DOCUMENTED_FUNCTIONS:
        assert DOCUMENTED_FUNCTIONS[name] == describe_signature(inspect.signature(target))
    elif name not in NAMES_WITHOUT_SIGNATURE and not (inspect.isclass(target) and issubclass(target, Exception)):
        assert DOCUMENTED_DEFAULTS[name] == get_defaults(target)


def create_instance(class_name):
    """Return an instance with all of its attributes set."""
    if class_name == "Result":
        return nbperc.compare("gd", "xor", seeds=1, max_passes=3, n_jobs=1)
    if class_name == "Table":
        return nbperc.read_table(ROOT / "nbperc/data/bundle/sonar.csv")
    if class_name == "SphereFeatures":
        demo = fmri.make_demo()
        return fmri.SphereFeatures(demo.atlas, contrast="house-face").fit(demo.image, demo.labels)
    parameters = {"solver": "gd"} if class_name.startswith("MLP") else {}
    return PUBLIC_OBJECTS[class_name](max_iter=1, **parameters).fit([[0], [1], [2], [3]], [0, 0, 1, 1])


@pytest.mark.parametrize("section", CLASS_SECTIONS, ids=get_heading)
def test_methods_and_attributes_match_code(section):
    methods, attributes = {}, set()
    for instance in map(create_instance, find_documented_names(section)):
        nbperc_classes = [cls for cls in type(instance).__mro__ if cls.__module__.startswith("nbperc")]
        for name in {*vars(instance), *(name for cls in nbperc_classes for name in vars(cls))} - INTERNAL_MEMBERS:
            if name.startswith(("_", "set_")):
                continue
            if inspect.ismethod(value := getattr(instance, name)):
                signature = describe_signature(inspect.signature(value))
                assert methods.setdefault(name, signature) == signature
            elif name.endswith("_") or not hasattr(instance, "get_params"):
                attributes.add(name)
    assert parse_documented_signatures(section, "Methods") == methods
    assert set(find_terms(section, "Attributes")) == attributes - set(find_code_spans(PREFACE))


def test_every_option_choice_is_documented():
    for cls in [*catalog.SOLVERS.values(), *catalog.get_perceptron_classes().values()]:
        (section,) = (section for section in SECTIONS if cls.__name__ in find_documented_names(section))
        choices = {choice for option in cls.options.values() for choice in option.choices}
        assert not [choice for choice in choices if f"`{choice}`" not in section and f'"{choice}"' not in section], cls
