"""Reads the TF_CONFIG environment variable."""

import json

from collective_strategy.cluster.description import Cluster

_OTHER_QUOTES = ("'", "\u2018", "\u201c")
_EXAMPLE = '{"cluster": {"worker": ["a:1234", "b:1234"]}, "task": {"type": "worker", "index": 0}}'


def parse_tf_config(text: str) -> Cluster | None:
    """Returns the cluster that `text` describes, or None if it is blank or `{}`."""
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
    return Cluster.from_tasks(jobs, task.get("type"), task.get("index"), "TF_CONFIG")


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Builds a JSON object, refusing a key with two values, where `json` would keep the last."""
    found: dict[str, object] = {}
    for key, value in pairs:
        if found.setdefault(key.strip(), value) != value:
            raise ValueError(f"TF_CONFIG is not valid: it gives {key!r} two different values.")
    return found
