"""What an export kept and dropped, and its dataset card."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

import yaml

from rollout.config.run import MODEL_ROLES
from rollout.exports.destination import CARD_MARK, Destination
from rollout.exports.options import ExportOptions
from rollout.store.run import Run
from rollout.store.status import Status

_LABELS = (
    "The labels are model-labelled: a program compared each model's final answer with the gold, "
    "and step labels come from a model's rollouts. Nobody checked them, and a right answer may "
    "rest on wrong reasoning. The problems and golds keep their source's credit and licence."
)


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
    """Names and prompts appear only as JSON in a code block, where they cannot become markup."""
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
    for title, content in sections.items():
        parts += [f"## {title}", f"```json\n{json.dumps(content, indent=2)}\n```"]
    return "\n\n".join(parts) + "\n"
