"""Validation of study.json and of the records in log.jsonl. Keys that a later release may add are ignored."""

import functools
import json
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from nbperc.comparison.metrics import METRICS_BY_COLUMN, METRICS_BY_NAME
from nbperc.comparison.protocol import DEFAULT_SETTINGS
from nbperc.comparison.records import EXTRA_METRICS, FAILURE_STOP_REASONS, RESULT_COLUMNS, RunRecord
from nbperc.comparison.study import Study

CHECKSUM_KEY = "keys_crc32"

# A schema is a type, a list with the schema of its items, or a dict with the schema of each required key. A dict with
# the key `str` describes a mapping with arbitrary keys.
_NUMBER = int | float
_OPTIONAL_NUMBER = _NUMBER | None
_ROWS_SCHEMA = {
    **dict.fromkeys(["task", "sha256", "split"], str),
    **dict.fromkeys(["inputs", "outputs", "folds", "train_rows", "test_rows", "validation_rows"], int),
}
_SPLIT_SCHEMA = {"split_method": str, "split_description": str, "split_sha256": str | None}
_MACHINE_SCHEMA = {"processor": str, "cores": int | None, "system": str, "versions": {str: str}}
_STUDY_SCHEMA = {
    "datasets": {
        str: {
            "rows": _ROWS_SCHEMA,
            "network": dict.fromkeys(DEFAULT_SETTINGS, object),
            "constant": {"mse": _NUMBER},
            "notes": list,
            "attachments": dict,
        }
    },
    "learners": {str: {"spec": str, "family": str, "options": dict, "tuning": {str: dict}, "source": str | None}},
    "seeds": list | dict,
    "tune": int,
    "goals": {str: _NUMBER},
    "left_out": [{"learner": str, "dataset": str, "reason": str}],
    "sessions": [{"started": str, "command": str | None, "jobs": int | None, "machines": [_MACHINE_SCHEMA]}],
    "files": [str],
}
_OPTIONAL_LEARNER_SCHEMA = {
    "fixed": [str],
    "code": str | None,
    "origin": dict | None,
    "primal": bool,
    "base": str,
    "sweep": dict,
    "network": {str: dict},
}
_RESULT_NAMES = frozenset(RESULT_COLUMNS)
_VERSION_2_RESULTS = frozenset({*EXTRA_METRICS, "uses_progress"})
_KEY_SCHEMA = {"learner": str, "dataset": str, "seed": int, "fold": int, "trial": int | None}


def compute_key_checksum(document: Mapping[str, Any]) -> int:
    """Return a checksum of the keys at every depth. It covers those that no schema lists, such as option names."""
    return zlib.crc32(json.dumps(sorted(set(_iterate_key_paths(document)) - {f"/{CHECKSUM_KEY}"})).encode())


def validate_study_document(document: Mapping[str, Any]) -> None:
    """Raise ValueError, naming the key where possible, unless `document` is a complete study.json."""
    _validate_value(document, _STUDY_SCHEMA, "")
    seeds = document["seeds"]
    _validate_value(seeds, [int] if isinstance(seeds, list) else {"start": int, "stop": int}, "/seeds")
    has_stored_split = False
    for name, dataset in document["datasets"].items():
        if dataset["rows"]["task"] == "classification":
            _validate_value(dataset["constant"], {"error": _NUMBER}, f"/datasets/{name}/constant")
        if dataset["rows"].keys() & {"split_method", "split_description"}:
            _validate_value(dataset["rows"], _SPLIT_SCHEMA, f"/datasets/{name}/rows")
            has_stored_split = True
    for label, learner in document["learners"].items():
        schema = {key: item_schema for key, item_schema in _OPTIONAL_LEARNER_SCHEMA.items() if key in learner}
        _validate_value(learner, schema, f"/learners/{label}")
        for name, domain in learner["tuning"].items():
            domain_schema = {"range" if "range" in domain else "choices": list}
            _validate_value(domain, domain_schema, f"/learners/{label}/tuning/{name}")
    if unknown_names := document["goals"].keys() - document["datasets"].keys():
        raise ValueError(f"the key /goals/{min(unknown_names)} is not a data set")
    if document.get("metric") not in (None, *METRICS_BY_NAME):
        raise ValueError("the value of /metric is not a metric")
    if document.get("control") not in (None, *document["learners"]):
        raise ValueError("the value of /control is not a learner")
    if has_stored_split:  # These keys were introduced together.
        _validate_value(document, {"automatic_goals": {str: _NUMBER}, CHECKSUM_KEY: int}, "")
        if document[CHECKSUM_KEY] != compute_key_checksum(document):
            raise ValueError("a key has been renamed, removed or added")


def validate_record(record: RunRecord, study: Study) -> None:
    """Raise ValueError unless `record` belongs to `study` and has every result that its run must have."""
    key, results = record.key, record.results
    _validate_value(key.to_dict(), _KEY_SCHEMA, "")
    _validate_value(record.options, dict, "/options")
    _validate_value(results, {"train_rows": int, "test_rows": int, "stop_reason": str}, "/results")
    if key.learner not in study.learners or key.dataset not in study.datasets:
        raise ValueError(f"study.json has no learner {key.learner!r} on the data set {key.dataset!r}")
    learner = study.learners[key.learner]
    if record.options and record.options.keys() != learner["tuning"].keys():
        raise ValueError(f"the keys of /options are not the tuned options of {key.learner} in study.json")
    if unknown_names := results.keys() - _RESULT_NAMES:
        raise ValueError(f"the key /results/{min(unknown_names)} is unknown")
    schema = _build_result_schema(
        learner["family"],
        study.datasets[key.dataset]["rows"]["task"],
        results["stop_reason"],
        has_test_rows=results["test_rows"] > 0,
        is_version_1=_VERSION_2_RESULTS.isdisjoint(results),
        is_legacy=study.is_legacy,
    )
    _validate_value(results, schema, "/results")


@functools.lru_cache(maxsize=256)
def _build_result_schema(
    family: str, task: str, stop_reason: str, *, has_test_rows: bool, is_version_1: bool, is_legacy: bool
) -> dict[str, Any]:
    schema: dict[str, Any] = {}
    if stop_reason not in ("out_of_memory", "refused"):
        costs = ["seconds"] if family == "scikit-learn" else ["passes", "seconds", "iterations"]
        schema |= dict.fromkeys(costs, _NUMBER)
    if stop_reason in FAILURE_STOP_REASONS:
        return schema
    subsets = ["train", "test"] if has_test_rows else ["train"]
    if task == "classification":
        schema |= {f"{subset}_error": _NUMBER for subset in subsets}
    if has_test_rows and not is_version_1:
        schema |= {column: _OPTIONAL_NUMBER for column in EXTRA_METRICS if METRICS_BY_COLUMN[column].task == task}
    if family not in ("perceptron", "scikit-learn"):
        schema["train_loss"] = _NUMBER
        if not is_legacy:  # A legacy record omits an MSE that overflowed.
            schema |= {f"{subset}_mse": _OPTIONAL_NUMBER for subset in subsets}
        if not is_version_1:
            schema["uses_progress"] = bool
    return schema


def _validate_value(value: Any, schema: Any, key_path: str) -> None:
    if not isinstance(value, type(schema) if isinstance(schema, dict | list) else schema):
        raise ValueError(f"the value of {key_path} has the wrong type, {type(value).__name__}")
    if isinstance(schema, list):
        for index, item in enumerate(value):
            _validate_value(item, schema[0], f"{key_path}/{index}")
    elif isinstance(schema, dict):
        for key, item_schema in (dict.fromkeys(value, schema[str]) if str in schema else schema).items():
            if key not in value:
                raise ValueError(f"the key {key_path}/{key} is missing")
            # The common case makes no recursive call, because every line of the log is validated.
            if type(item_schema) in (dict, list) or not isinstance(value[key], item_schema):  # type: ignore[arg-type]
                _validate_value(value[key], item_schema, f"{key_path}/{key}")


def _iterate_key_paths(value: Any, key_path: str = "") -> Iterator[str]:
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _iterate_key_paths(item, f"{key_path}/{index}")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{key_path}/{key}"
            yield from _iterate_key_paths(item, f"{key_path}/{key}")
