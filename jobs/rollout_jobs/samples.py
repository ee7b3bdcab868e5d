"""A problem and its samples on a terminal. Their text is indented, so none can pass for ours."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from rollout.base.printable import printable
from rollout.core.sample import Sample
from rollout.store.schema import Record
from rollout_jobs.console import Console

_PROBLEM, _REASONING, _RESPONSE, _STEP = 1500, 400, 2000, 400
"""The most characters of each that are shown. The middle is folded."""
_MOST_STEPS = 40
_COLOURS = {True: "green", False: "red", None: "yellow"}


def print_problem(record: Record, samples: Sequence[Sample], full: bool = False) -> None:
    """`samples` are those of the record to show."""
    console = Console(highlight=False, soft_wrap=True)
    for line in _problem(record, samples, full):
        console.print(line)
    console.print()


def _problem(record: Record, samples: Sequence[Sample], full: bool) -> Iterator[Text]:
    problem, solutions = record.problem, [s for s in record.samples if s.kind == "solution"]
    facts = [f"gold {_line(problem.gold)}"] if problem.gold is not None else []
    if any(sample.correct is not None for sample in solutions):
        facts.append(f"{sum(bool(s.correct) for s in solutions)} of {len(solutions)} right")
    yield Text.assemble((f"Problem {printable(problem.id)}", "bold"), _listed(facts))
    yield _block(problem.text, None if full else _PROBLEM)
    for sample in samples:
        yield _heading(sample)
        yield from _body(sample, full)
    if others := len(set(solutions) - set(samples)):
        more = f"{others:,} more solutions are" if others > 1 else "1 more solution is"
        yield Text(f"\n{more} not shown", "dim")


def _heading(sample: Sample) -> Text:
    figures = {"score": sample.score, "reward": sample.reward}
    facts = [f"answer {_line(sample.answer)}"] if sample.answer is not None else []
    facts += (f"{name} {value:.3g}" for name, value in figures.items() if value is not None)
    if sample.length_tokens is not None:
        facts.append(f"{sample.length_tokens:,} tokens")
    if sample.finish_reason != "stop":
        facts.append(f"finish reason {_line(sample.finish_reason)}")
    marks = {"selected": sample.selected, "pruned": sample.pruned}
    marks["thinking cut"] = sample.thinking_cut
    facts += (name for name, holds in marks.items() if holds)
    facts += (_line(word) for word in (sample.origin, *sample.notes) if word != "sample")
    verdict = f"  {sample.verdict}" if sample.verdict not in (None, "no_gold") else ""
    name = (f"\nSample {sample.id}", "bold")
    return Text.assemble(name, (verdict, _COLOURS[sample.correct]), _listed(facts))


def _body(sample: Sample, full: bool) -> Iterator[Text]:
    by_step = bool(sample.step_labels or sample.step_scores)
    steps_hold_reasoning = by_step and sample.steps[0].strip() not in sample.text
    if sample.reasoning and not steps_hold_reasoning:
        yield Text("  Reasoning", "dim")
        yield _block(sample.reasoning, None if full else _REASONING, "dim")
        yield Text("  Response", "dim")
    if by_step:
        yield from _steps(sample, full)
    else:
        yield _block(sample.text, None if full else _RESPONSE)
    if sample.feedback:
        yield Text("  Feedback", "dim")
        yield _block(sample.feedback, None if full else _RESPONSE)


def _steps(sample: Sample, full: bool) -> Iterator[Text]:
    """Of very many steps, those at each end and around the first bad one."""
    count, half = len(sample.steps), _MOST_STEPS // 2
    labels = sample.step_labels or [None] * count
    first_bad = labels.index(False) if False in labels else 0
    shown = {*range(half), *range(count - half, count), *range(first_bad - 2, first_bad + 3)}
    for place, step in enumerate(sample.steps):
        if full or place in shown:
            name = (f"  Step {place + 1}", "dim")
            label = {True: "  good", False: "  bad", None: ""}[labels[place]]
            yield Text.assemble(name, (label, _COLOURS[labels[place]]), _step_facts(sample, place))
            yield _block(step, None if full else _STEP)
        elif place - 1 in shown:
            yield Text("  Some steps are folded; --full shows them", "dim")


def _step_facts(sample: Sample, place: int) -> str:
    facts = []
    rollouts = sample.step_rollouts and sample.step_rollouts[place]
    is_last = place == len(sample.steps) - 1  # Its one rollout is the solution itself.
    if sample.step_inferred and sample.step_inferred[place]:
        facts.append("inferred")
    elif rollouts and sample.step_successes and not is_last:
        facts.append(f"{sample.step_successes[place]} of {rollouts} rollouts right")
    if sample.step_scores:
        facts.append(f"score {sample.step_scores[place]:.3g}")
    return _listed(facts)


def _block(text: str, room: int | None, style: str = "") -> Text:
    text = text.strip()
    if room and len(text) > room + 80:
        folded = f"[{len(text) - room:,} characters are folded; --full shows them]"
        text = f"{text[: room // 2]}\n{folded}\n{text[-room // 2 :]}"
    return Text("\n".join(f"    {line}".rstrip() for line in text.splitlines()), style)


def _line(text: str) -> str:
    return printable(text if len(text) <= 80 else f"{text[:77]}...")


def _listed(facts: Sequence[str]) -> str:
    return f"  {', '.join(facts)}" if facts else ""
