"""Turns one section's settings into its dataclass, or into one message about the first bad key."""

import contextlib
import dataclasses
import json
import os
import re
import types
from collections.abc import Mapping
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rollout.base.checks import BadValue
from rollout.config.fields import is_key
from rollout.errors import UsageError, suggest

T = TypeVar("T")

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f]")

_SCALAR = re.compile(r"[\w.+-]+")


def build(
    schema: type[T],
    given: Any,
    where: str = "",
    hints: Mapping[str, Any] = {},
    root: type | None = None,
) -> T:
    """One section. `where` is its dotted name and a dot; `hints` replaces its fields' types."""
    root = root or schema
    if not isinstance(given, Mapping):
        raise UsageError(f"{where[:-1]} is a section; set its keys, as in {where}KEY=VALUE")
    fields = {**get_type_hints(schema), **hints}
    declared = dataclasses.fields(schema)  # type: ignore[arg-type]
    if undeclared := fields.keys() - {field.name for field in declared}:
        raise UsageError(
            f"{schema.__name__} needs @dataclass(frozen=True) for {undeclared.pop()} to be a key"
        )
    fields = {field.name: fields[field.name] for field in declared if is_key(field)}
    values: dict[str, Any] = {}
    for key, value in given.items():
        if key not in fields:
            raise UsageError(f'unknown key "{where}{key}"; {_nearest(key, where, fields, root)}')
        hint, optional = without_none(fields[key])
        if value is None and optional:
            values[key] = None
        elif dataclasses.is_dataclass(hint) and isinstance(hint, type):
            values[key] = build(hint, {} if value is None else value, f"{where}{key}.", root=root)
        else:
            values[key] = _convert(f"{where}{key}", hint, value)
    try:
        return schema(**values)
    except BadValue as error:
        raise UsageError(f"{where}{error}") from None


def _nearest(key: str, where: str, fields: Mapping[str, Any], root: type) -> str:
    """Also finds a key that was given without its section, or in the wrong one."""
    for section, hint in get_type_hints(root).items():
        schema, _ = without_none(hint)
        elsewhere = f"{section}." != where and dataclasses.is_dataclass(schema)
        if elsewhere and key in get_type_hints(schema):
            return f'did you mean "{section}.{key}"?'
    return suggest(key, fields).replace('mean "', f'mean "{where}')


def without_none(hint: Any) -> tuple[Any, bool]:
    if get_origin(hint) is types.UnionType and types.NoneType in get_args(hint):
        return next(arg for arg in get_args(hint) if arg is not types.NoneType), True
    return hint, False


def _convert(key: str, hint: Any, value: Any) -> Any:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str) and (control := _CONTROL.search(value)):
        raise UsageError(
            f"{key}: holds the control character {control[0]!r}; "
            "inside double quotes YAML reads a backslash as an escape, so use single quotes"
        )
    container = get_origin(hint)
    if container is dict:
        if not isinstance(value, Mapping | None):
            raise UsageError(f"{key} is a section; set its keys, as in {key}.KEY=VALUE")
        item = get_args(hint)[1]
        return {name: _convert(f"{key}.{name}", item, v) for name, v in (value or {}).items()}
    if container in (list, tuple):
        items = value if isinstance(value, list | tuple) else [value]
        return container(_convert(key, get_args(hint)[0], item) for item in items)
    if hint is Any:
        return _guess(value)
    if hint is str and isinstance(value, str):
        return value  # Never through OmegaConf, which would read `${n}` as an interpolation.
    if hint is bool and not isinstance(value, bool):
        value = _BOOLEANS.get(str(value).lower(), value)  # OmegaConf takes any number for true.
    if hint not in _TYPE_NAMES:
        raise UsageError(f"{key}: a key must be int, float, bool or str, or a list or dict of them")
    kind_fits = isinstance(value, bool) if hint is bool else not isinstance(value, bool)
    if kind_fits and _SCALAR.fullmatch(str(value).strip()):
        holder = OmegaConf.structured(dataclasses.make_dataclass("Holder", [("value", hint)]))
        with contextlib.suppress(OmegaConfBaseException):
            return OmegaConf.merge(holder, {"value": value}).value
    shown = "nothing" if value is None else json.dumps(value, default=str)
    raise UsageError(f"{key}: expected {_TYPE_NAMES.get(hint, hint)}, got {shown}")


def _guess(value: Any) -> Any:
    """The type of an option that is passed on to an engine or a chat template."""
    if isinstance(value, Mapping):
        return {key: _guess(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_guess(item) for item in value]
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except ValueError:
        return _BOOLEANS.get(value.lower(), value)
