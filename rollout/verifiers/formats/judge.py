"""Any instruct model as a verifier: its probability of yes against no, after a question."""

from collections.abc import Sequence
from functools import cached_property
from importlib import resources

from rollout.base.checks import BadValue
from rollout.base.locations import locate
from rollout.config.verifier import VerifierConfig
from rollout.core.messages import Message
from rollout.core.reasoning import THINK, any_tag, ends_in_reasoning, family_in
from rollout.models.settings import template_variables
from rollout.prompts import fill
from rollout.verifiers.formats.format import SLOT, Encoded, Format

_SWITCHES = {"enable_thinking", "reasoning_effort", "thinking_mode"}
"""A template that reads one of these says by itself whether the model is to think."""


class Judge(Format):
    """The text after `{{ solution }}` is the question. It branches off the shared prefix."""

    levels = ("solution", "step")
    options = ("separator", "prompt")
    separator = "\n\n"
    needs_template = True
    words = (("Yes", "yes", " Yes", " yes"), ("No", "no", " No", " no"))
    least_probability = 0.01

    def encode(self, problem: str, steps: Sequence[str]) -> Encoded:
        opening, to_answer = self._frames
        before, after = (self.escape(fill(part, problem=problem)) for part in self._prompt)
        separator = self.config.separator or ""
        texts = steps if self.config.level == "step" else [separator.join(steps)]
        first, *later = map(self.escape, texts)
        pieces = [self.ids(opening + before + first, start=True)]
        pieces += [self.ids(separator + step) for step in later]
        return Encoded.join(pieces, question=self.ids_before_label(after + to_answer))

    @cached_property
    def _prompt(self) -> list[str]:
        return fill((self.config.prompt_text or "").strip(), solution=SLOT).split(SLOT)

    @cached_property
    def _frames(self) -> tuple[str, str]:
        """The markup before the user's text, and from there to the first word of the answer."""
        own, variables = self.tokenizer.tags, template_variables(self.tokenizer.template or "")
        options = {"enable_thinking": False} if "enable_thinking" in variables else {}
        asked = self.tokenizer.render_text([Message("user", SLOT)], options)
        opening, _, to_answer = asked.rpartition(SLOT)
        if ends_in_reasoning(to_answer, own):
            tags = family_in(to_answer, own) or THINK
            header = to_answer.rstrip().removesuffix(tags.opening.rstrip())
            return opening, header + tags.opening + tags.closing
        # Some templates leave it to the model to open its final answer. A past turn shows how.
        answered = self.frames("user", "assistant")[1].rstrip(" ")
        to_answer = answered if answered.startswith(to_answer) else to_answer
        if own and not variables & _SWITCHES and not any_tag(own).search(to_answer):
            to_answer += own[0].opening + own[0].closing  # The model would open its reasoning here.
        return opening, to_answer


def read_prompt(config: VerifierConfig, level: str) -> str:
    """The user's template, checked, or else the one that ships for `level`."""
    key, text = "prompt_text", config.prompt_text
    if config.prompt is not None:
        key, (filesystem, path) = "prompt", locate(config.prompt)
        try:
            text = filesystem.read_text(path, encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise BadValue(key, f"must name a UTF-8 template file: {error}") from error
    if text is None:
        text = resources.files(__package__).joinpath(f"judge_{level}.txt").read_text("utf-8")
    if fill(text, solution=SLOT).count(SLOT) != 1 or fill(text, problem=SLOT) == text:
        raise BadValue(key, "must contain {{ problem }}, and {{ solution }} exactly once")
    return text.strip()
