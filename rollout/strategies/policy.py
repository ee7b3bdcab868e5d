"""A compute-optimal policy: which strategy a problem gets, given what a probe says of it."""

import dataclasses
import itertools
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from rollout.base.checks import BadValue, one_of, within
from rollout.base.locations import locate
from rollout.config.build import build
from rollout.config.strategy import MAX_N, StrategyConfig
from rollout.config.yaml_limits import BoundedLoader
from rollout.core.sample import Sample
from rollout.core.stopping import top_two
from rollout.errors import UsageError
from rollout.strategies import find_strategy

FILE_NAME = "policy.yaml"
FOLLOW_A_PROBE = ("best_of_n", "adaptive", "revision", "beam", "lookahead", "dvts")
DEPENDS_ON = ("generator.", "verifier.", "steps.", "prompts.system", "prompts.solve")
"""The part of a run's fingerprint that a policy is fitted for."""

Choice = dict[str, Any]
"""A strategy's name and settings, as the `strategy` section of a recipe has them."""

_HEADER = """\
# Apply with: rollout run strategy.name=compute_optimal strategy.policy=THIS_FILE strategy.n=BUDGET
# Budget N costs at most what best-of-N did, on average over the problems of the fit. For each:
#   probe: the samples that a problem gets first; 0 where a probe does not repay its cost. Their
#     mean score or, with no verifier, the commonest answer's share predicts its pass rate.
#   edges: its difficulty is 1 if that rate reaches the first, else 2 if the second, ...
#   choices: the strategy for each difficulty.
"""


@dataclass(frozen=True)
class Allocation:
    """What a policy does at one budget."""

    probe: int = 0
    edges: tuple[float, ...] = ()
    choices: tuple[Choice, ...] = ()

    def __post_init__(self) -> None:
        within("probe", self.probe, 1 if self.edges else 0, MAX_N)
        if not all(easier > harder for easier, harder in itertools.pairwise(self.edges)):
            raise BadValue("edges", "must fall from each to the next")
        if len(self.choices) != len(self.edges) + 1:
            raise BadValue("choices", f"needs a strategy for each of {len(self.edges) + 1} bins")
        for choice in self.choices:
            try:
                _configure(choice)
            except UsageError as error:
                raise BadValue("choices", str(error)) from None


@dataclass(frozen=True)
class Policy:
    budgets: dict[int, Allocation]
    fitted_for: dict[str, Any]


def predicted_pass_rate(probe: Sequence[Sample], scored: bool) -> float:
    """From 0 to 1, for samples that are grouped. It reads no gold."""
    if not probe:
        return 0.0
    if scored:
        values = [0.0 if s.answer_group is None else s.score for s in probe]
        measured = [value for value in values if value is not None]
        return statistics.fmean(measured) if measured else 0.0
    return top_two(sample.answer_group for sample in probe)[0] / len(probe)


def difficulty_bin(pass_rate: float, edges: Sequence[float]) -> int:
    """From 1, for the easiest problems."""
    return 1 + sum(pass_rate < edge for edge in edges)


def configure(choice: Mapping[str, Any], where: str) -> StrategyConfig:
    try:
        return _configure(choice)
    except UsageError as error:
        raise BadValue(where, str(error)) from None


def _configure(choice: Mapping[str, Any]) -> StrategyConfig:
    name = str(choice.get("name", "best_of_n"))
    one_of("name", name, FOLLOW_A_PROBE)
    return build(find_strategy(name).config, choice, f"{name}: ")


def choice_of(config: StrategyConfig) -> Choice:
    """The name, n, and whichever other settings are not at their defaults."""
    defaults = {key.name: key.default for key in dataclasses.fields(config)}
    settings = dataclasses.asdict(config).items()
    return {key: v for key, v in settings if key in ("name", "n") or v != defaults[key]}


def describe(choice: Choice) -> str:
    return " ".join(str(v) if key == "name" else f"{key}={v}" for key, v in choice.items())


def conditions(fingerprint: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fingerprint.items() if key.startswith(DEPENDS_ON)}


def to_yaml(policy: Policy) -> str:
    budgets = {"budgets": dataclasses.asdict(policy)["budgets"]}
    rules = yaml.safe_dump(budgets, sort_keys=False, default_flow_style=None, width=200)
    return _HEADER + rules + yaml.safe_dump({"fitted_for": policy.fitted_for}, allow_unicode=True)


def read_policy(url: str) -> Policy:
    """`url` is the file, or the output of the sweep that wrote it."""
    filesystem, path = locate(url)
    try:
        path += f"/{FILE_NAME}" if filesystem.isdir(path) else ""
        content = yaml.load(filesystem.read_text(path, encoding="utf-8-sig"), BoundedLoader)
    except (OSError, UnicodeDecodeError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise UsageError(f"strategy.policy: cannot read {url}: {cause}") from error
    match content:
        case {"budgets": dict(budgets), "fitted_for": dict(fitted_for)}:
            built = {n: build(Allocation, budgets[n], f"{url}: budgets.{n}.") for n in budgets}
            return Policy(built, fitted_for)
    raise UsageError(f"strategy.policy: {url} is not a policy; `rollout sweep` writes one")
