"""Finds what a config names: an entry of a built-in table, or the user's `package.module:name`."""

import importlib
import os
import sys
from collections.abc import Mapping
from typing import Any

from rollout.errors import UsageError, suggest


def is_plugin(name: str) -> bool:
    return ":" in name


def load(key: str, name: str, table: Mapping[str, str] | None = None) -> Any:
    """Import `name`, the value of the config key `key`.

    `table` maps built-in names to `module:attribute`, so that nothing is imported until it is
    chosen. A user's module may be installed, on PYTHONPATH, or in the working directory.
    """
    if table is not None and name in table:
        module, _, attribute = table[name].partition(":")
        return getattr(importlib.import_module(module), attribute)
    if not is_plugin(name):
        raise UsageError(f'{key}: unknown name "{name}"; {suggest(name, table or ())}')
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    module, _, attribute = name.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise UsageError(f'{key}: cannot load "{name}": {type(error).__name__}: {error}') from error
