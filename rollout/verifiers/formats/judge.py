"""Any instruct model as a verifier: its probability of yes against no, after a question."""

from collections.abc import Sequence
from functools import cached_property

from rollout.core.messages import Message
from rollout.core.reasoning import THINK, any_tag, ends_in_reasoning, family_in
from rollout.models.settings import template_variables
from rollout.verifiers.formats.format import SLOT, Encoded, Format
from rollout.verifiers.formats.judge_prompt import fence_for, frame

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
        # Stored runs depend on the exact prompt of a template that has no rubric.
        fence = fence_for(problem, steps) if self.config.shows_rubric else None
        before, after = map(self.escape, frame(self.config, problem, fence))
        separator = self.config.separator or ""
        texts = steps if self.config.level == "step" else [separator.join(steps)]
        first, *later = map(self.escape, texts)
        pieces = [self.ids(opening + before + first, start=True)]
        pieces += [self.ids(separator + step) for step in later]
        return Encoded.join(pieces, question=self.ids_before_label(after + to_answer))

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
