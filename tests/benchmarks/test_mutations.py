"""The source mutations still apply to the current package."""

import ast
import builtins
import re
import shutil

import pytest

from benchmarks.measurement import PROJECT_ROOT
from benchmarks.mutations.definitions import MUTATIONS, SourceMutation


def read_source(mutation):
    return (PROJECT_ROOT / "nbperc" / mutation.path).read_text("utf-8")


def find_names(source, context):
    nodes = ast.walk(ast.parse(source))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


@pytest.mark.parametrize("name", MUTATIONS)
def test_pattern_matches_exactly_once(name):
    mutation = MUTATIONS[name]
    assert len(re.findall(mutation.pattern, read_source(mutation), re.MULTILINE)) == 1


@pytest.mark.parametrize("name", MUTATIONS)
def test_mutated_file_differs_and_compiles(name, tmp_path):
    mutation = MUTATIONS[name]
    source_path, copy_path = (root / "nbperc" / mutation.path for root in (PROJECT_ROOT, tmp_path))
    copy_path.parent.mkdir(parents=True)
    shutil.copy(source_path, copy_path)
    mutation.apply_to_checkout(tmp_path)
    assert copy_path.read_bytes() != source_path.read_bytes()
    compile(copy_path.read_bytes(), name, "exec")


@pytest.mark.parametrize("name", MUTATIONS)
def test_mutation_changes_code_and_not_a_comment(name):
    source = read_source(MUTATIONS[name])
    changes_code = ast.dump(ast.parse(MUTATIONS[name].mutate_source(source))) != ast.dump(ast.parse(source))
    assert changes_code == (name != "comment-only")


@pytest.mark.parametrize("name", MUTATIONS)
def test_replacement_uses_only_defined_names(name):
    source = read_source(MUTATIONS[name])
    mutated_source = MUTATIONS[name].mutate_source(source)
    defined_names = find_names(source, ast.Load) | find_names(mutated_source, ast.Store) | set(dir(builtins))
    assert find_names(mutated_source, ast.Load) <= defined_names


@pytest.mark.parametrize(("source", "match_count"), [("y = 1", 0), ("x = x", 2)])
def test_missing_or_ambiguous_match_is_rejected(source, match_count):
    with pytest.raises(ValueError, match=f"got {match_count} matches"):
        SourceMutation("module.py", "x", "z").mutate_source(source)
