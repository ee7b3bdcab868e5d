"""Shows a judge untrusted text, and reads what the judge then writes.

Each prompt has a mark that none of its texts holds. The texts stand between lines with that mark,
and only a line with that mark counts as the judge's word. So a text can neither close its fence
nor supply a verdict, even if the judge quotes it.
"""

import itertools
import re
from dataclasses import dataclass

from rollout.base.hashing import digest

TOP_RATING = 10

_BREAK = "\u200b"
_CONTROL_START = re.compile(
    r"""
      <(?=/?[|\uff5c\w:.\u2581-]{1,60}>)    # <|im_end|>, <end_of_turn>, </s>, <turn|>
    | <(?=[|\uff5c])                        # <|any thing|>
    | \[(?=/?g?[A-Z][A-Z_]{2,40}\])         # [INST], [/THINK], [gMASK]
    | \[(?=e~\[) | \](?=~!?b[\[\]])         # MiniMax's [e~[ and ]~b]
    | \u25c1(?=/?\w+\u25b7)                 # Kimi's think tags, in triangles
    """,
    re.VERBOSE,
)
_RATING = re.compile(rf"(\d\d?(?:\.\d+)?)(?: ?(?:/|out of) ?{TOP_RATING})?", re.ASCII)
_DECORATION = " \t*_`#\"'"


def without_controls(text: str) -> str:
    """`text` with a zero-width space in whatever a chat template might use as a control token.

    A server reads such tokens in a message as real ones, and we may not have its tokenizer.
    """
    return _CONTROL_START.sub(rf"\g<0>{_BREAK}", text)


@dataclass(frozen=True)
class Fence:
    mark: str

    @classmethod
    def around(cls, *texts: str) -> "Fence":
        """For a prompt that shows these texts. The same texts always get the same mark."""
        marks = (digest(str(attempt), *texts, size=4) for attempt in itertools.count())
        return cls(next(m for m in marks if not any(m in text.lower() for text in texts)))

    def quote(self, name: str, text: str) -> str:
        return f"BEGIN {name} {self.mark}\n{without_controls(text)}\nEND {name} {self.mark}"

    def label(self, name: str) -> str:
        """How the judge must start the line that gives `name`, as in `Rating 1f0c93ab:`."""
        return f"{name} {self.mark}:"

    def stated(self, name: str, reply: str) -> str | None:
        """What follows the label, in lower case. None if no line has it, or such lines differ.

        `reply` must be without its reasoning, and must not have been cut off.
        """
        line = re.compile(rf"^[\W_]*{name}[ *_]+{self.mark}[ *_]*:(.*)$", re.I | re.M)
        said = {text.strip(_DECORATION + ".\r").lower() for text in line.findall(reply)}
        return said.pop() if len(said) == 1 else None

    def ask_for_rating(self) -> str:
        """The sentence that `rating` reads the answer to."""
        label = self.label("Rating")
        return (
            f'Write a line that holds "{label}" and a number from 0 (worst) to {TOP_RATING} (best).'
        )

    def rating(self, reply: str) -> float | None:
        """From 0 to 1. None if the reply gives none, several, or one that is off the scale."""
        match = _RATING.fullmatch(self.stated("Rating", reply) or "")
        if match is None or float(match[1]) > TOP_RATING:
            return None
        return float(match[1]) / TOP_RATING

    def remarks(self, reply: str) -> str:
        """The reply, less the lines that hold the mark."""
        return "\n".join(line for line in reply.split("\n") if self.mark not in line).strip()
