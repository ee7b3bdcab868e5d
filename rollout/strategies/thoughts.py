"""How Tree of Thoughts proposes next steps and has the model judge them."""

import asyncio
import re
from collections.abc import Sequence

from rollout.context.context import Context
from rollout.core.sample import Sample

_WEIGHTS = {"sure": 20.0, "likely": 1.0, "impossible": 0.001}
_VERDICT = re.compile(r"(?:.*:)?\W*(sure|likely|impossible)\W*", re.IGNORECASE)
_CHOICE = re.compile(r"best\D*(\d{1,6})\W*$", re.IGNORECASE)
_BULLET = re.compile(r"^(?:[-*•]|\d+[.)])\s+")
_FINAL = re.compile(r"\\boxed\{|^\W*(?:final )?answer\W*:", re.IGNORECASE)

# Branch indices of a state's auxiliary samples. Its children count up from 0.
_PROPOSE, _VALUE, _VOTE, _FINISH = -1, -2, -3, -4
NO_STEPS = "(none yet)"


async def propose(ctx: Context, state: Sample, limit: int) -> list[Sample]:
    """One call lists the next steps, a line each."""
    [listing] = await _consult(ctx, state, _PROPOSE, 1, "propose", steps=_shown(state))
    lines = listing.text.split("\n")[: -1 if listing.cut_off else None]
    steps = dict.fromkeys(step for line in lines if (step := _BULLET.sub("", line.strip())))
    return [
        ctx.append(state, branch, step, finished=bool(_FINAL.search(step)))
        for branch, step in enumerate(list(steps)[:limit])
    ]


async def finish(ctx: Context, state: Sample) -> list[Sample]:
    """Ask for the rest of the solution, as one last step."""
    [ending] = await _consult(ctx, state, _FINISH, 1, "finish", steps=_shown(state))
    if not ending.text.strip():
        return []
    solution = ctx.append(state, 0, ending.text, finished=True)
    solution.finish_reason = ending.finish_reason
    return [solution]


async def value(ctx: Context, states: Sequence[Sample], times: int) -> None:
    """Each state alone: the sum of the weights of its one-word verdicts."""

    async def judge(state: Sample) -> None:
        name = "check" if state.finished else "value"
        replies = await _consult(ctx, state, _VALUE, times, name, steps=_shown(state))
        verdicts = [_VERDICT.fullmatch(reply.last_line) for reply in replies]
        weights = [_WEIGHTS[verdict[1].lower()] for verdict in verdicts if verdict]
        state.rank_score = sum(weights) if weights else None

    await asyncio.gather(*map(judge, states))


async def vote(ctx: Context, states: Sequence[Sample], times: int) -> None:
    """All states side by side: the number of votes for each. Unreadable votes are dropped."""
    if len(states) > 1:
        listed = "\n\n".join(f"Candidate {i}:\n{_shown(s)}" for i, s in enumerate(states, 1))
        replies = await _consult(ctx, states[0], _VOTE, times, "vote", candidates=listed)
        choices = [int(found[1]) for r in replies if (found := _CHOICE.search(r.last_line))]
        readable = any(1 <= choice <= len(states) for choice in choices)
        for number, state in enumerate(states, 1):
            state.rank_score = float(choices.count(number)) if readable else None


async def _consult(
    ctx: Context, state: Sample, branch: int, times: int, name: str, **values: str
) -> list[Sample]:
    messages = ctx.conversation(ctx.prompt(name, **values))
    positions = [(*state.position, branch, index) for index in range(times)]
    return await ctx.ask(messages, positions, parent=state, kind="auxiliary", origin=name)


def _shown(state: Sample) -> str:
    return "\n".join(state.steps) or NO_STEPS
