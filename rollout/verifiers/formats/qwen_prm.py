"""Qwen2.5-Math-PRM (Zhang et al., 2025): a two-layer head, read at a tag after each step."""

from collections.abc import Sequence
from functools import cached_property

from rollout.verifiers.formats.format import Encoded, Format

_SYSTEM = "Please reason step by step, and put your final answer within \\boxed{}."
_TAG = "<extra_0>"


class QwenPrm(Format):
    head = "qwen_prm"
    aggregate = "product"
    needs_template = True

    @cached_property
    def _frames(self) -> list[str]:
        if len(self.ids(_TAG)) != 1:
            raise self.misfit(f"it has no {_TAG} token")
        return self.frames("system", "user", "assistant")

    def encode(self, problem: str, steps: Sequence[str]) -> Encoded:
        opening, to_user, to_assistant, _ = self._frames
        prompt = opening + _SYSTEM + to_user + self.escape(problem) + to_assistant
        pieces = (self.ids(self.escape(step) + _TAG) for step in steps)
        return Encoded.join(pieces, self.ids(prompt, start=True))
