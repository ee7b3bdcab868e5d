"""What a judge is asked, whether it runs here or behind an endpoint."""

from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

from rollout.base.checks import BadValue
from rollout.base.locations import locate
from rollout.config.verifier import VerifierConfig
from rollout.core.fencing import Fence
from rollout.prompts import fill, required_fields
from rollout.verifiers.formats.format import SLOT

_USUAL_RUBRIC = "The response is correct, and does what was asked."
_UNFINISHED = "The response may be unfinished, so judge only what it has said so far."
_YES_OR_NO = "Does the response meet the rubric? Answer Yes or No."
_HOW_WELL = "How well does the response meet the rubric? Give your reasons in a few sentences."


class Frame(NamedTuple):
    """The prompt's text on both sides of the solution."""

    before: str
    after: str


def read_prompt(config: VerifierConfig, level: str) -> str:
    """The user's template, checked, or else the one that ships."""
    key, text = "prompt_text", config.prompt_text
    if config.prompt is not None:
        key, (filesystem, path) = "prompt", locate(config.prompt)
        try:
            text = filesystem.read_text(path, encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise BadValue(key, f"must name a UTF-8 template file: {error}") from error
    if text is None:
        text = _shipped(config, level)
    lacks_problem = fill(text, problem=SLOT, conversation=SLOT) == text
    if fill(text, solution=SLOT).count(SLOT) != 1 or lacks_problem:
        raise BadValue(
            key, "must contain {{ problem }} or {{ conversation }}, and {{ solution }} exactly once"
        )
    if config.rubric and fill(text, rubric=SLOT) == text:
        raise BadValue(key, "must contain {{ rubric }}, or the judge would not see the rubric")
    if columns := required_fields(config.rubric or ""):
        cure = "grader.rubric can, with grader.name=judge"
        raise BadValue("rubric", f'cannot show the column "{columns[0]}"; {cure}')
    return text.strip()


def fence_for(problem: str, steps: Sequence[str]) -> Fence:
    """A problem's solutions get the same mark if they can, so that their prompts share a prefix."""
    fence = Fence.around(problem)
    is_taken = fence.mark in "".join(steps).lower()
    return Fence.around(problem, "".join(steps), *steps) if is_taken else fence


def frame(config: VerifierConfig, problem: str, fence: Fence | None) -> Frame:
    """`config` is resolved. With a `fence`, the problem and the solution each stand inside it."""
    solution = SLOT
    if fence:
        problem, solution = fence.quote("REQUEST", problem), fence.quote("RESPONSE", SLOT)
    parts = fill((config.prompt_text or "").strip(), solution=solution).split(SLOT)
    rubric = config.rubric or _USUAL_RUBRIC
    return Frame(*(fill(p, problem=problem, conversation=problem, rubric=rubric) for p in parts))


def _shipped(config: VerifierConfig, level: str) -> str:
    files = resources.files(__package__)
    if not config.rubric and config.engine != "openai":
        return files.joinpath(f"judge_{level}.txt").read_text("utf-8")
    question = _HOW_WELL if config.rating else _YES_OR_NO
    if level == "step":
        question = f"{_UNFINISHED} {question}"
    return f"{files.joinpath('judge_rubric.txt').read_text('utf-8')}\n{question}"
