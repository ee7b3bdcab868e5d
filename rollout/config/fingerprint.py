"""Everything about a run that changes its results, as a flat mapping that can be compared."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from rollout.base.hashing import digest
from rollout.config.fields import earlier_values, is_operational
from rollout.config.model import OPERATIONAL_ENGINE_ARGS, ModelConfig


def fingerprint(section: Any, where: str = "") -> dict[str, Any]:
    """Dotted keys and their values, of a config or of one section.

    Unset keys are left out, and so is an added key at the value that older runs had.
    """
    if dataclasses.is_dataclass(section):
        keys = [field.name for field in dataclasses.fields(section) if not is_operational(field)]
        values = {key: getattr(section, key) for key in keys}
        for key, before in earlier_values(section).items():
            if values[key] == before:
                del values[key]
            elif values[key] in (None, {}):
                values[key] = "unset"  # Left out, it would pass for `before`.
        if isinstance(section, ModelConfig):
            arguments = section.engine_args.items()
            values["engine_args"] = {k: v for k, v in arguments if k not in OPERATIONAL_ENGINE_ARGS}
            if section.engine != "simulated":
                values.pop("simulation", None)
        section = values
    if not isinstance(section, Mapping):
        return {} if section is None else {where[:-1]: json.loads(json.dumps(section, default=str))}
    flat: dict[str, Any] = {}
    for key, value in section.items():
        flat |= fingerprint(value, f"{where}{key}.")
    return flat


def identity(section: Any) -> str:
    return digest(json.dumps(fingerprint(section), sort_keys=True))


def differences(stored: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
    def shown(value: Any) -> str:
        text = "unset" if value is None else json.dumps(value, ensure_ascii=False)
        return text if len(text) <= 60 else f"{text[:57]}..."

    return [
        f"{key}: was {shown(stored.get(key))}, now {shown(given.get(key))}"
        for key in sorted({*stored, *given})
        if stored.get(key) != given.get(key)
    ]
