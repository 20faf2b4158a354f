"""The links, flags, benchmarks and learners that the manual names exist."""

import importlib.util
import re
import tomllib

import pytest
import typer

from nbperc import catalog, cli
from nbperc.solvers import Objective
from tests.manual.pages import (
    PAGES,
    README,
    ROOT,
    find_code_blocks,
    find_code_spans,
    find_defined_terms,
    parse_commands,
    read_text,
    select_columns,
)

MAX_WORD_COUNT = 22_000
COMMAND_FLAGS = {
    name: {"--help", *(flag for parameter in command.params for flag in [*parameter.opts, *parameter.secondary_opts])}
    for name, command in typer.main.get_command(cli.app).commands.items()
}
BENCHMARK_FLAGS = {
    flag for path in ROOT.glob("benchmarks/**/*.py") for flag in re.findall(r'"(--[\w-]+)"', read_text(path))
}

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_text(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_manual_is_within_word_limit():
    assert sum(len(read_text(page).split()) for page in PAGES) <= MAX_WORD_COUNT


@parametrize_pages
def test_relative_links_resolve(page):
    broken_links = []
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_text(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{path}#{anchor}")
    assert not broken_links


def test_readme_links_to_every_page():
    linked_names = set(re.findall(r"\(docs/([\w-]+\.md)", read_text(README)))
    assert linked_names == {page.name for page in PAGES if page != README}


def test_pages_cited_in_source_exist():
    sources = [*ROOT.glob("nbperc/**/*.py"), *ROOT.glob("benchmarks/**/*.py")]
    cited_pages = {ROOT / name for path in sources for name in re.findall(r"docs/[\w-]+\.md", read_text(path))}
    assert cited_pages <= set(PAGES)


@parametrize_pages
def test_unexecuted_commands_use_existing_flags(page):
    text = read_text(page)
    shell_blocks = [block for language, block in find_code_blocks(text) if language == "sh"]
    commands = [arguments for block in shell_blocks for arguments in parse_commands(block)]
    for arguments in commands + [span.split() for span in find_code_spans(text)]:
        flags = {argument for argument in arguments if re.fullmatch(r"--?[a-z][\w-]*", argument)}
        match arguments:
            case ["nbperc", command, *_] if command not in flags:
                assert flags <= COMMAND_FLAGS[command], arguments
            case ["python", "-m", module, *_] if module.startswith("benchmarks"):
                assert importlib.util.find_spec(module), arguments
                assert flags - {"-m", "--help"} <= BENCHMARK_FLAGS, arguments
            case [first_argument, *_] if first_argument in flags:
                assert flags <= BENCHMARK_FLAGS.union(*COMMAND_FLAGS.values()), arguments


@parametrize_pages
def test_learner_specs_are_valid(page):
    for span in find_code_spans(read_text(page)):
        if match := re.fullmatch(r'"?(?P<spec>(?P<name>[a-z-]+):\w+=[^"]+)"?', span):
            assert catalog.create_learner(match["spec"]).name == match["name"]


def test_readme_has_learner_count():
    assert f" {len(catalog.SOLVERS) + len(catalog.get_perceptron_classes())} Numba-compiled" in read_text(README)


def test_every_command_is_mentioned():
    text = "".join(map(read_text, PAGES))
    assert not [name for name in COMMAND_FLAGS if f"nbperc {name}" not in text]


def test_every_solver_is_listed():
    documented = dict(find_code_spans(cell) for (cell,) in select_columns(read_text("learners.md"), "Learner (class)"))
    assert documented == {name: cls.__name__ for name, cls in catalog.SOLVERS.items()}


def test_every_perceptron_is_listed_with_default_epochs():
    rows = select_columns(read_text("perceptrons.md"), "Learner (class)", "Default epochs")
    documented = [(*find_code_spans(learner), int(epochs)) for learner, epochs in rows]
    expected = [(name, cls.__name__, cls.default_epochs) for name, cls in catalog.get_perceptron_classes().items()]
    assert documented == expected


def test_every_matlab_name_is_listed():
    documented = {}
    for matlab_names, specs in select_columns(read_text("matlab.md"), "MATLAB", "Learner"):
        documented.update(zip(find_code_spans(matlab_names), find_code_spans(specs), strict=True))
    assert documented == catalog.MATLAB_NAMES


def test_documented_objective_methods_exist():
    names = [term.partition("(")[0] for term in find_defined_terms(read_text("own-learner.md")) if "(" in term]
    assert names
    assert all(hasattr(Objective, name) for name in names)


def test_package_order_matches_import_contract():
    contracts = tomllib.loads(read_text(ROOT / "pyproject.toml"))["tool"]["importlinter"]["contracts"]
    (layers,) = (contract["layers"] for contract in contracts if contract.get("containers") == ["nbperc"])
    items = re.findall(r"^\d+\. (.*?):", read_text("contributing.md"), re.MULTILINE)
    assert [" | ".join(find_code_spans(item)) for item in items] == [layer for layer in layers if layer != "__main__"]
