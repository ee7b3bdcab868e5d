"""Showing a model its earlier attempts, without their reasoning and within its context."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rollout.context.context import Context
from rollout.core.messages import Message
from rollout.core.sample import Kind, Position, Sample
from rollout.errors import ContextOverflow, UsageError


class Exchange(NamedTuple):
    attempt: Sample
    reply: str
    has_feedback: bool = False


FEEDBACK = "saw_feedback"
"""The note on a sample whose model was shown what the grader said of an earlier attempt."""


def check_feedback(fingerprint: Mapping[str, Any]) -> None:
    name = fingerprint["grader.name"]
    if name in ("math", "choice", "exact", "game24") and "judge.engine" not in fingerprint:
        raise UsageError(f"strategy.feedback: grader.name={name} gives none; code and judge do")


def ask_again(ctx: Context, attempt: Sample, with_feedback: bool) -> Exchange:
    """An attempt, and the request to revise it. Grade it first if it is to have its feedback."""
    if with_feedback and attempt.feedback and not attempt.correct:
        return Exchange(attempt, ctx.prompt("feedback", feedback=attempt.feedback), True)
    return Exchange(attempt, ctx.prompt("revise"))


async def follow_up(
    ctx: Context,
    history: Sequence[Exchange],
    position: Position,
    *,
    origin: str,
    kind: Kind = "solution",
    parent: Sample | None = None,
    teacher: bool = False,
) -> Sample:
    """The model's next turn after the problem and `history`.

    One attempt that ran on until the context was full must not end its chain. So the longest
    exchanges are left out until there is room for another attempt, and the sample's notes say so.
    """
    shown = [exchange for exchange in history if exchange.attempt.text.strip()]
    room = max((e.attempt.length_tokens or 0 for e in history if not e.attempt.cut_off), default=0)
    while True:
        messages = list(ctx.messages)
        for attempt, reply, _ in shown:
            messages += (Message("assistant", attempt.text), Message("user", reply))
        try:
            [sample] = await ctx.ask(
                messages,
                [position],
                parent=parent or history[-1].attempt,
                kind=kind,
                origin=origin,
                reserve=room if shown and kind == "solution" else 0,
                teacher=teacher,
            )
        except ContextOverflow:
            if not shown or (kind == "auxiliary" and len(shown) == 1):
                raise
            shown.remove(max(shown, key=lambda turn: len(turn.attempt.text) + len(turn.reply)))
        else:
            if len(shown) < len(history):
                sample.notes += ("history_shortened",)
            if any(exchange.has_feedback for exchange in shown):
                sample.notes += (FEEDBACK,)
            return sample


async def review(ctx: Context, attempt: Sample, position: Position) -> Sample | None:
    """The model's critique of `attempt`, or None when there is no text or no room for one."""
    if attempt.text.strip():
        history = [Exchange(attempt, ctx.prompt("critique"))]
        try:
            return await follow_up(ctx, history, position, origin="critique", kind="auxiliary")
        except ContextOverflow:
            pass
    attempt.notes = tuple(dict.fromkeys((*attempt.notes, "not_reviewed")))
    return None


def answer_to(ctx: Context, attempt: Sample, critique: Sample | None) -> Exchange:
    """An attempt, and the request to write it again in the light of its critique."""
    if critique is None or not critique.text.strip():
        return Exchange(attempt, ctx.prompt("revise"))
    return Exchange(attempt, ctx.prompt("rewrite", critique=critique.text.strip()))
