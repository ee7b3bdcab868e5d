"""The filters on a problem's solutions. Each counts what it drops."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from rollout.base.hashing import HashIndex, hash63
from rollout.core.messages import Message
from rollout.core.sample import HINTED, NO_REPLY, Sample
from rollout.exports.looping import loops
from rollout.exports.options import ExportOptions

T = TypeVar("T")

_HINT = re.compile(
    r"""
    \b (
        hint(s|ed)?                                             # as the hint says
      | (given|provided|supplied|known) [ ] (final[ ])? answer  # the given answer
      | been [ ] told                                           # we have been told
      | answer [ ] (is|was) [ ] (already[ ])? (given|provided|known)  # the answer is known
      | (told|know|given|says|said|states|stated) ([ ]us|[ ]me)? ([ ]that)?
        [ ] the [ ] (final[ ]|correct[ ])? answer               # we know that the answer
    ) \b
    """,
    re.IGNORECASE | re.VERBOSE,
)
_END_UNKNOWN = (
    "imported with no finish reason, and may be cut off; "
    "import with --finish-reasons or --all-finished"
)


@dataclass
class Ledger:
    """What the filters of all the runs in an export share."""

    dropped: Counter[str] = field(default_factory=Counter)
    shortened: Counter[str] = field(default_factory=Counter)
    seen: HashIndex = field(default_factory=HashIndex)


class Filters:
    def __init__(
        self, options: ExportOptions, ledger: Ledger, has_control: Callable[[str], bool]
    ) -> None:
        self.dropped, self.shortened, self._seen = ledger.dropped, ledger.shortened, ledger.seen
        self._options, self._has_control = options, has_control

    def drop(self, items: Iterable[T], reason: str, test: Callable[[T], object]) -> list[T]:
        """The items that do not meet `test`."""
        kept = []
        for item in items:
            if test(item):
                self.dropped[reason] += 1
            else:
                kept.append(item)
        return kept

    def outcomes(self, samples: Iterable[Sample], hinted: bool = False) -> list[Sample]:
        """Whole solutions that are known to be right or wrong. No failure passes for wrong."""
        samples = self.drop(
            self.judged(self._ended(samples)), _END_UNKNOWN, lambda s: s.may_be_cut_off
        )
        if hinted:
            samples = self.drop(samples, "mentions its hint", _mentions_hint)
        else:
            samples = self.drop(samples, "written with a hint", lambda s: s.origin == HINTED)
        samples = self.drop(samples, "right, but loops", lambda s: s.correct and loops(_output(s)))
        return self.plain(self.sized(samples))

    def finished(self, samples: Iterable[Sample]) -> list[Sample]:
        """Whole replies, whatever their verdict. To an open prompt, a refusal may be the best."""
        samples = self.drop(self._ended(samples), "empty or failed", _empty)
        samples = self.drop(samples, _END_UNKNOWN, lambda s: s.may_be_cut_off)
        samples = self.drop(samples, "written with a hint", lambda s: s.origin == HINTED)
        samples = self.drop(samples, "loops", lambda s: loops(_output(s)))
        return self.plain(self.sized(samples))

    def _ended(self, samples: Iterable[Sample]) -> list[Sample]:
        samples = self.drop(samples, "stopped in a loop", lambda s: s.finish_reason == "loop")
        return self.drop(samples, "cut off", lambda s: s.finish_reason != "stop")

    def judged(self, samples: Iterable[Sample]) -> list[Sample]:
        """Drops whole solutions that are neither right nor wrong. Others have no outcome yet."""
        samples = self.drop(samples, "empty, refused or failed", _no_reply)
        samples = self.drop(samples, "not graded", lambda s: not s.cut_off and s.correct is None)
        return self.drop(samples, "no final answer", lambda s: not s.cut_off and _unanswered(s))

    def sized(self, samples: Iterable[Sample]) -> list[Sample]:
        least, most = self._options.min_tokens, self._options.max_tokens
        if least is None and most is None:
            return list(samples)
        samples = self.drop(samples, "of unknown length", lambda s: s.length_tokens is None)
        samples = self.drop(samples, "too short", lambda s: least and s.length_tokens < least)  # type: ignore[operator]
        return self.drop(samples, "too long", lambda s: most and s.length_tokens > most)  # type: ignore[operator]

    def plain(self, samples: Iterable[Sample]) -> list[Sample]:
        """Other trainers would turn the string of a control token into the token."""

        def has_control(sample: Sample) -> bool:
            texts = [_output(sample), *_contents(sample.prompt)]
            return bool(sample.special_token) or any(map(self._has_control, texts))

        return self.drop(samples, "holds a control token's string", has_control)

    def distinct(self, samples: Iterable[Sample]) -> list[Sample]:
        """The first of each text for a prompt in the whole export, whatever its spacing."""

        def repeats(sample: Sample) -> bool:
            key = hash63(" ".join("\0".join([*_contents(sample.prompt), _output(sample)]).split()))
            if key in self._seen:
                return True
            self._seen.add(key, 0)
            return False

        return self.drop(samples, "duplicate", repeats)


def _output(sample: Sample) -> str:
    return f"{sample.reasoning}\n{sample.text}" if sample.reasoning else sample.text


def _contents(prompt: Sequence[Message] | None) -> list[str]:
    return [content for _, content in prompt or ()]


def _no_reply(sample: Sample) -> bool:
    """By its text too, for runs from before there was such a verdict."""
    return not sample.correct and sample.is_no_reply


def _empty(sample: Sample) -> bool:
    return NO_REPLY in sample.notes or not sample.text.strip()


def _unanswered(sample: Sample) -> bool:
    return sample.verdict == "unanswered" or not sample.text.strip()


def _mentions_hint(sample: Sample) -> bool:
    """With the hint gone from its prompt, it would teach a model to cite one that is not there."""
    return sample.origin == HINTED and bool(_HINT.search(_output(sample)))
