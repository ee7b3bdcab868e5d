"""Outcome reward models, such as Skywork-Reward-V2: one logit for a whole conversation."""

from collections.abc import Sequence

from rollout.core.messages import Message
from rollout.verifiers.formats.format import Encoded, Format


class SequenceClassifier(Format):
    head = "sequence"
    levels = ("solution",)
    options = ("separator",)
    separator = "\n\n"
    needs_template = True

    def encode(self, problem: str, steps: Sequence[str]) -> Encoded:
        solution = (self.config.separator or "").join(steps)
        turns = [Message("user", problem), Message("assistant", solution)]
        ids = self.ids(self.tokenizer.render_text(turns, generation_prompt=False), start=True)
        # Training reads the last token that is not the pad token, which may also end a turn.
        while ids[-1] == self.settings.get("pad_token_id"):
            ids = ids[:-1]
        return Encoded.join([ids])
