"""What an export kept and dropped, and its dataset card."""

import json
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import yaml

from rollout.base.locations import is_local
from rollout.base.printable import printable
from rollout.config.run import MODEL_ROLES
from rollout.config.secrets import holds_secret
from rollout.exports.destination import CARD_MARK, Destination
from rollout.exports.options import ExportOptions
from rollout.store.run import Run
from rollout.store.status import Status

_LABELS = (
    "The labels are model-labelled: a program compared each model's final answer with the gold, "
    "and step labels come from a model's rollouts. Nobody checked them, and a right answer may "
    "rest on wrong reasoning. The problems and golds keep their source's credit and licence."
)
_PATH_KEYS = ("run", "taken_from", "problems", "to", "exclude", "revise_prompt", "source")
"""These hold a path, however it is written."""
_LOCAL_PATH = re.compile(
    r"""
    (?P<before> ^ | [\s=] ) (?: file:// | ~\w* | \.\.? )? (?: / [^/\s] [^/\n]* )* /
    (?= [^/\s] [^/\n]* /? $ )
    # The folders of /home/me/model, alone or at the end of a phrase, but not of s3://bucket/model
    """,
    re.VERBOSE,
)
_URL_SECRETS = re.compile(r"(?<=://)[^/]*@|\?.*")


@dataclass
class ExportSummary:
    format: str
    layout: str
    evaluation_problems: int = 0
    problems_read: int = 0
    solutions_read: int = 0
    rows: Counter[str] = field(default_factory=Counter)
    problems: Counter[str] = field(default_factory=Counter)
    """This and `rows` are by split, and the next three by reason."""
    problems_dropped: Counter[str] = field(default_factory=Counter)
    solutions_dropped: Counter[str] = field(default_factory=Counter)
    """Of the problems that passed their own filters."""
    solutions_shortened: Counter[str] = field(default_factory=Counter)
    files: dict[str, str] = field(default_factory=dict)
    """Where each split was written."""
    trainer_settings: str | None = None
    """What TRL or verl must be told, in order to read these rows as the run did."""

    def filters(self) -> Iterator[str]:
        for verb, noun, counts in (
            ("dropped", "problem", self.problems_dropped),
            ("dropped", "solution", self.solutions_dropped),
            ("cut", "solution", self.solutions_shortened),
        ):
            for reason, count in (+counts).items():
                things = noun if count == 1 else f"{noun}s"
                yield f"{verb} {count:,} {things}: {reason}"

    def lines(self) -> Iterator[str]:
        yield f"read {self.solutions_read:,} solutions of {self.problems_read:,} problems"
        if self.evaluation_problems:
            yield f"compared them with {self.evaluation_problems:,} evaluation problems"
        yield from self.filters()
        for split in sorted(self.rows):
            yield f"{split}: {self.rows[split]:,} rows from {self.problems[split]:,} problems"


def card(
    run: Run, status: Status, options: ExportOptions, to: Destination, summary: ExportSummary
) -> str:
    """Names and prompts appear only in code blocks, where they cannot become markup."""
    files = [{"split": split, "path": to.files[split]} for split in sorted(summary.rows)]
    header = {
        "tags": ["rollout", "synthetic"],
        "annotations_creators": ["machine-generated"],
        "configs": [{"config_name": "default", "data_files": files}],
    }
    models = {
        role: {key: model[key] for key in ("model", "revision", "engine")}
        for role in MODEL_ROLES
        if (model := run.config.get(role))
    }
    cost = ("generated_tokens", "prompt_tokens", "verifier_tokens", "gpu_hours", "seconds")
    source = {"run": run.path, "state": status.state, "taken_from": run.manifest.source}
    source |= {"problems": run.config["problems"]["path"], "layout": summary.layout}
    asked = {key: value for key, value in asdict(options).items() if value not in (None, ())}
    if options.model and os.path.isdir(options.model):  # A relative path looks like a hub's name.
        asked["model"] = name = os.path.basename(os.path.abspath(options.model))
        source["layout"] = summary.layout.replace(options.model, name)
    sections = {
        "Source": source | {"rollout_version": run.manifest.rollout_version},
        "Models": models,
        "Cost of the run": {key: getattr(status, key) for key in cost},
        "Export options": asked,
        "Run settings": run.manifest.fingerprint,
    }
    parts = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n{CARD_MARK}",
        f"# A training set in Rollout's `{summary.format}` format",
        _LABELS,
        *["**The samples or scores are simulated.** They come from no real model."]
        * status.simulated,
        "## Counts",
        "\n".join(f"- {line}" for line in summary.lines()),
    ]
    if summary.trainer_settings:
        parts += ["## Trainer settings", f"    {printable(summary.trainer_settings)}"]
    for title, content in sections.items():
        parts += [f"## {title}", f"```json\n{json.dumps(_public(content), indent=2)}\n```"]
    return "\n\n".join(parts) + "\n"


def _public(value: Any, key: str = "") -> Any:
    """A card is published, so it has no secret, and of a local path only the last name."""
    if key.startswith(("prompts.", "verifier.prompt_text")):
        return value
    if isinstance(value, dict):
        return {name: _public(inner, name) for name, inner in value.items()}
    if isinstance(value, str) and key in _PATH_KEYS:
        if is_local(value):
            return posixpath.basename(value.rstrip("/"))
        return _URL_SECRETS.sub("", value)
    if holds_secret(key, value):
        return "[secret]"
    if isinstance(value, list | tuple):
        return [_public(item, key) for item in value]
    return _LOCAL_PATH.sub(r"\g<before>", value) if isinstance(value, str) else value
