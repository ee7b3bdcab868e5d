"""What an export is asked for. docs/export.md describes each option."""

import math
from dataclasses import dataclass

from rollout.base.checks import BadValue, one_of, within
from rollout.base.options import flag

ENCODINGS = ("parquet", "jsonl")
SELECTIONS = ("right", "best", "vote", "all")


@dataclass(frozen=True)
class ExportOptions:
    """None leaves the choice to the format or the destination."""

    format: str
    to: str
    encoding: str | None = None
    overwrite: bool = False
    public: bool = False
    keep: tuple[str, ...] = ()
    select: str | None = None
    validation: float | None = None
    seed: int = 0
    exclude: tuple[str, ...] = ()
    exclude_column: str | None = None
    ngram: int = 13
    min_pass_rate: float | None = None
    max_pass_rate: float | None = None

    per_problem: int | None = None
    score: str | None = None
    min_score: float | None = None
    margin: float | None = None
    min_agreement: float | None = None
    min_tokens: int | None = None
    max_tokens: int | None = None
    model: str | None = None
    messages: bool | None = None
    first_error: bool | None = None
    revise_prompt: str | None = None
    tau: float | None = None
    data_source: str | None = None

    def __post_init__(self) -> None:
        one_of(flag("encoding"), self.encoding, ENCODINGS)
        one_of(flag("select"), self.select, SELECTIONS)
        one_of(flag("score"), self.score, ("score", "reward"))
        within(flag("min_score"), self.min_score, -math.inf)
        within(flag("margin"), self.margin, 0)
        within(flag("min_agreement"), self.min_agreement, 0, 1)
        within(flag("validation"), self.validation, 0, 0.9)
        within(flag("ngram"), self.ngram, 0, 1000)
        within(flag("min_pass_rate"), self.min_pass_rate, 0, 1)
        within(flag("max_pass_rate"), self.max_pass_rate, self.min_pass_rate or 0, 1)
        within(flag("per_problem"), self.per_problem, 0)
        within(flag("min_tokens"), self.min_tokens, 0)
        within(flag("max_tokens"), self.max_tokens, self.min_tokens or 1)
        within(flag("tau"), self.tau, 0.05)
        if not self.to:
            raise BadValue(flag("to"), "is empty; name a folder, or a .parquet or .jsonl file")
        if self.public and not self.to.startswith("hf://"):
            raise BadValue(flag("public"), "is only for hf://datasets/OWNER/NAME")
        if self.model and self.messages:
            raise BadValue(
                flag("messages"),
                f"leaves the template to the trainer, so it has no {flag('model')}",
            )
