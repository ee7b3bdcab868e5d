"""What an export kept and dropped, and its dataset card."""

import json
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import yaml

from rollout.base.locations import is_local
from rollout.base.printable import printable
from rollout.config.run import MODEL_ROLES
from rollout.config.secrets import holds_secret
from rollout.exports.destination import CARD_MARK, Destination
from rollout.exports.options import ExportOptions
from rollout.store.run import Run
from rollout.store.status import Status

_CREDIT = (
    "They are model-labelled: models wrote the replies, nobody checked them, and a right answer "
    "may rest on wrong reasoning. The problems and golds keep their source's credit and licence."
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


class Source(NamedTuple):
    name: str
    """What the rows of an export of several runs call it."""
    run: Run
    status: Status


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
    select: str = "right"
    chosen_by: str = ""
    """What chose the rows, in words."""
    thinking_cut: int = 0
    """Exported solutions whose thinking was closed at its budget."""
    excluded_list: str | None = None
    """Where the problems that matched an evaluation problem are listed, if any did."""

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
        yield f"rows chosen by: {self.chosen_by}"
        yield from self.filters()
        if self.thinking_cut:
            yield f"solutions kept whose thinking was closed at its budget: {self.thinking_cut:,}"
        for split in sorted(self.rows):
            yield f"{split}: {self.rows[split]:,} rows from {self.problems[split]:,} problems"


def card(
    sources: Sequence[Source], options: ExportOptions, to: Destination, summary: ExportSummary
) -> str:
    """Names and prompts appear only in code blocks, where they cannot become markup."""
    files = [{"split": split, "path": to.files[split]} for split in sorted(summary.rows)]
    header = {
        "tags": ["rollout", "synthetic"],
        "annotations_creators": ["machine-generated"],
        "configs": [{"config_name": "default", "data_files": files}],
    }
    asked = {key: value for key, value in asdict(options).items() if value not in (None, ())}
    layout = summary.layout
    if options.model and os.path.isdir(options.model):  # A relative path looks like a hub's name.
        asked["model"] = name = os.path.basename(os.path.abspath(options.model))
        layout = layout.replace(options.model, name)
    sections = {"Export options": asked | {"select": summary.select, "layout": layout}}
    for number, source in enumerate(sources, 1):
        which = f", run {number}" if len(sources) > 1 else ""
        sections |= {title + which: content for title, content in _about(source).items()}
    parts = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n{CARD_MARK}",
        f"# A training set in Rollout's `{summary.format}` format",
        f"**The rows were chosen by {summary.chosen_by}.**",
        _CREDIT,
        *["**The samples or scores are simulated.** They come from no real model."]
        * any(source.status.simulated for source in sources),
        "## Counts",
        "\n".join(f"- {line}" for line in summary.lines()),
    ]
    if summary.excluded_list:
        parts.append("The file whose name ends in `excluded.log` says what each problem matched.")
    if summary.trainer_settings:
        parts += ["## Trainer settings", f"    {printable(summary.trainer_settings)}"]
    for title, content in sections.items():
        parts += [f"## {title}", f"```json\n{json.dumps(_public(content), indent=2)}\n```"]
    return "\n\n".join(parts) + "\n"


def _about(source: Source) -> dict[str, dict[str, Any]]:
    name, run, status = source
    cost = ("generated_tokens", "prompt_tokens", "verifier_tokens", "gpu_hours", "seconds")
    return {
        "Source": {
            "name": name,
            "run": run.path,
            "state": status.state,
            "taken_from": run.manifest.source,
            "problems": run.config["problems"]["path"],
            "rollout_version": run.manifest.rollout_version,
        },
        "Models": {
            role: {key: model[key] for key in ("model", "revision", "engine")}
            for role in MODEL_ROLES
            if (model := run.config.get(role))
        },
        "Cost": {key: getattr(status, key) for key in cost},
        "Run settings": run.manifest.fingerprint,
    }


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
