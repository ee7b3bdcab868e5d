"""What a problem is, whichever file it came from."""

from dataclasses import dataclass

from rollout.base.hashing import hash63
from rollout.core.messages import Message


@dataclass(frozen=True)
class Solution:
    """A solution that came with the problem, to be labelled."""

    text: str
    steps: tuple[str, ...] | None = None
    """The file's own division into steps, which `text` joins with blank lines."""
    finished: bool = True
    opened: bool = False
    """Whether `text` starts inside reasoning that its prompt opened."""
    controls: tuple[str, ...] = ()
    """Control tokens that its model wrote in the response."""
    stopped_on: bool = False
    """Whether an earlier run ended the problem's drawing because of how this one turned out."""


@dataclass(frozen=True)
class Problem:
    id: str
    text: str
    gold: str | None = None
    row: str = "{}"
    """The user's whole row, as JSON text."""
    messages: tuple[Message, ...] | None = None
    """Set when the file gives the prompt as a conversation; `text` is then its last user turn."""
    solutions: tuple[Solution, ...] = ()
    columns: tuple[tuple[str, str], ...] = ()
    """The name and text of each column that the run's prompts show."""

    @property
    def content_hash(self) -> int:
        """Changes when the question, its gold or its solutions do."""
        turns = [part for message in self.messages or () for part in message]
        given = ["\1".join(solution.steps or [solution.text]) for solution in self.solutions]
        return hash63("\0".join([self.text, self.gold or "", *turns, *given]))
