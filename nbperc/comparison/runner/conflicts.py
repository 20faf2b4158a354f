"""The differences between two studies that make their runs incomparable."""

from collections.abc import Iterator, Mapping
from typing import Any

from nbperc.comparison.protocol import DEFAULT_SETTINGS
from nbperc.comparison.study import Study, to_json_value


def find_shared_conflicts(old: Study, new: Study) -> Iterator[str]:
    """Yield a message for each difference that affects all learners."""
    if old.datasets.keys() != new.datasets.keys():
        yield f"its data sets are {', '.join(old.datasets)}, not {', '.join(new.datasets)}"
        return
    yield from _describe_changes({"tune": old.trial_count}, {"tune": new.trial_count})
    for name, dataset in old.datasets.items():
        yield from find_dataset_conflicts(name, dataset, new.datasets[name])


def find_changed_learners(old: Study, new: Study) -> dict[str, list[str]]:
    """Return the messages by label, for the learners that differ between the studies."""
    return {
        label: conflicts
        for label, learner in old.learners.items()
        if label in new.learners and (conflicts := list(find_learner_conflicts(label, learner, new.learners[label])))
    }


def find_dataset_conflicts(name: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    """Yield a message for each difference between two descriptions of a data set that affects its runs."""
    suffix = f" for {name}"
    old_rows, new_rows = old["rows"], new["rows"]
    split_key = "split_sha256" if old_rows["split_sha256"] else "split_method"
    if old_rows["sha256"] != new_rows["sha256"]:
        yield f"the data of {name} have changed"
    elif old_rows[split_key] == new_rows[split_key]:
        ignored = dict.fromkeys(["split_description", "split_sha256"])
        yield from _describe_changes(old_rows | ignored, new_rows | ignored, suffix)
    elif old_rows["split_description"] == new_rows["split_description"]:
        yield f"the groups or times of {name} have changed"
    else:
        yield f"the split of {name} was {old_rows['split_description']!r} and is now {new_rows['split_description']!r}"
    if "positive" in old:  # Format version 1 has no metric that depends on it.
        yield from _describe_changes(
            {"the positive class": old["positive"]}, {"the positive class": new["positive"]}, suffix
        )
    yield from _describe_changes(to_json_value(DEFAULT_SETTINGS) | old["network"], new["network"], suffix)


def find_learner_conflicts(label: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    """Yield a message for each difference between two descriptions of a learner that affects its runs."""
    suffix = f" for {label}"
    hash_key = "code" if "code" in old else "source"  # Format version 1 has only the hash of the text.
    if old[hash_key] != new[hash_key]:
        yield f"the source code of {label} has changed"
    # A spec lists the options that differ from one release's defaults, so equal learners can have different ones.
    (old_name, *_), (new_name, _, new_assignments) = old["spec"].partition(":"), new["spec"].partition(":")
    added_names = new["options"].keys() - old["options"].keys()
    if old_name != new_name or any(text.partition("=")[0] in added_names for text in new_assignments.split(",")):
        yield from _describe_changes({"the learner": old["spec"]}, {"the learner": new["spec"]}, suffix)
    yield from _describe_changes({"the tuning space": old["tuning"]}, {"the tuning space": new["tuning"]}, suffix)
    for name in sorted(old["options"].keys() & new["options"].keys()):  # A later release may add options.
        yield from _describe_changes({name: old["options"][name]}, {name: new["options"][name]}, suffix)
    old_networks, new_networks = old.get("network", {}), new.get("network", {})
    for name in {**old_networks, **new_networks}:
        yield from _describe_changes(old_networks.get(name, {}), new_networks.get(name, {}), f"{suffix} on {name}")


def _describe_changes(old: Mapping[str, Any], new: Mapping[str, Any], name_suffix: str = "") -> Iterator[str]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield f"{name}{name_suffix} was {_format_value(old.get(name))} and is now {_format_value(new.get(name))}"


def _format_value(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else f"{value!s:.80}"
