"""Fits a compute-optimal policy to finished runs, and writes it to a file."""

import os
from collections.abc import Sequence

from rollout.analysis.policy_fit import Fit, fit
from rollout.analysis.policy_outcomes import read_outcomes
from rollout.base.locations import absolute
from rollout.errors import StorageError, UsageError
from rollout.store.folder import Folder
from rollout.store.run import Run
from rollout.strategies.policy import to_yaml


def fit_policy(runs: Sequence[Run], to: str, max_probe: int, bins: int) -> Fit:
    parent, name = os.path.split(absolute(to))
    if not name.endswith((".yaml", ".yml")):
        raise UsageError(f"--to: a policy is a .yaml file, not {to}")
    if (old := Folder(parent).read(name)) and b"\nbudgets:" not in old:
        raise UsageError(f"--to: {to} exists and is not a policy; name another file")
    fitted = fit(read_outcomes(runs, max_probe), bins)
    try:
        Folder(parent).put(name, to_yaml(fitted.policy).encode())
    except StorageError as error:
        raise UsageError(f"cannot write the policy: {error}") from error
    return fitted
