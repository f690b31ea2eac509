"""Reads the TF_CONFIG environment variable."""

import difflib
import json
from collections.abc import Mapping

from collective_strategy.cluster.description import Cluster

_OTHER_QUOTES = ("'", "\u2018", "\u201c")
_EXAMPLE = '{"cluster": {"worker": ["a:1234", "b:1234"]}, "task": {"type": "worker", "index": 0}}'
# What TensorFlow and the clouds add, and is of no concern here.
_OTHER_KEYS = ("environment", "rpc_layer", "session_master", "job", "service", "trial", "cloud")
_DYNAMIC_WORKERS = (
    "TF_CONFIG is not valid: it does not list all the workers, so the job's size is not known. "
    "Give every worker the whole list. In a TFJob, remove `enableDynamicWorker`."
)


def parse_tf_config(text: str) -> Cluster | None:
    """Returns the cluster that `text` describes, or None if it is blank or `{}`."""
    try:
        return _parse(text)
    except RecursionError:
        raise ValueError(
            f"TF_CONFIG is not valid: it is nested too deeply. It must look like {_EXAMPLE}"
        ) from None


def _parse(text: str) -> Cluster | None:
    text = text.strip().removeprefix("\ufeff").strip()
    try:
        config = json.loads(text or "{}", object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        hint = " JSON needs double quotes." if text.startswith(_OTHER_QUOTES, error.pos) else ""
        near = text[max(error.pos - 20, 0) : error.pos + 20]
        raise ValueError(f"TF_CONFIG is not valid JSON: {error}, near {near!r}.{hint}") from None

    if config == {}:
        return None
    task = config.get("task", {}) if isinstance(config, dict) else None
    # A misspelt key must not turn each worker into a job of its own.
    if not isinstance(task, dict) or not {"cluster", "task"} & set(config):
        raise ValueError(f"TF_CONFIG is not valid: it must look like {_EXAMPLE}, not {text[:200]}")
    jobs = config.get("cluster", {})
    if "sparseCluster" in config and not jobs:
        raise ValueError(_DYNAMIC_WORKERS)
    _check_spelling(config, ("cluster", "task"))
    _check_spelling(task, ("type", "index"))
    if isinstance(jobs, dict) and _is_partial(jobs):
        raise ValueError(_DYNAMIC_WORKERS)
    return Cluster.from_tasks(jobs, task.get("type"), task.get("index"), "TF_CONFIG")


def _check_spelling(given: Mapping[str, object], keys: tuple[str, str]) -> None:
    """Raises a ValueError for a key that was probably meant to be one of `keys`."""
    missing = [key for key in keys if key not in given]
    for key, value in given.items():
        if key in (*keys, *_OTHER_KEYS):
            continue
        meant = [key.lower()] if key.lower() in keys else []
        meant = meant or difflib.get_close_matches(key.lower(), missing, cutoff=0.5)
        # Whatever its name, it may be what is missing.
        if not meant and (isinstance(value, dict) or "type" in keys):
            meant = missing
        if meant:
            raise ValueError(
                f"TF_CONFIG is not valid: it has the key {key!r}, where {meant[0]!r} is expected. "
                f"It must look like {_EXAMPLE}"
            )


def _is_partial(jobs: Mapping[str, object]) -> bool:
    """Whether the workers are a map by index that may leave some out.

    A TFJob with dynamic workers tells each of itself alone, so the first would seem a job of one.
    """
    workers = jobs.get("worker")
    if not isinstance(workers, dict) or not all(map(str.isdecimal, workers)):
        return False
    is_alone = len(workers) == 1 and not (jobs.get("chief") or jobs.get("master"))
    return is_alone or any(int(index) >= len(workers) for index in workers)


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Builds a JSON object, refusing a key with two values, where `json` would keep the last."""
    found: dict[str, object] = {}
    for key, value in pairs:
        if found.setdefault(key.strip(), value) != value:
            raise ValueError(f"TF_CONFIG is not valid: it gives {key!r} two different values.")
    return found
