"""The one table, in Markdown, from what the parts have saved."""

from collections.abc import Iterable, Iterator
from statistics import median
from typing import NamedTuple

from benchmarks.gpu.agreement import ENGINES, TOLERANCE, Gap
from benchmarks.gpu.parts import PARTS, PREPARE
from benchmarks.gpu.sampling import ROLLOUT
from benchmarks.gpu.trial import Setup, Trial
from benchmarks.harness import Timed, median_and_range

_HEADINGS = ("Part", "Side", "Result", "Rollout over it", "Turns", "First turn")
_LONGEST_CAUSE = 300

Sides = dict[str, list[Timed]]


class Row(NamedTuple):
    side: str
    result: str
    ratio: str = ""
    turns: str = ""
    first: str = ""
    failed: bool = False


def table(trials: Iterable[Trial]) -> str:
    lines = [_line(_HEADINGS), "|---" * len(_HEADINGS) + "|"]
    machines: dict[str, list[str]] = {}
    for trial in trials:
        name = trial.part
        if setup := trial.setup():
            machines.setdefault(f"{setup.card}; {setup.versions}", []).append(trial.part)
            name += " (small)" if setup.small else ""
            name += " (simulated)" if setup.simulated else ""
        for row in rows_of(trial):
            lines.append(_line((name, row.side, row.result, row.ratio, row.turns, row.first)))
    lines.append("")
    lines += [f"{', '.join(parts)}: {machine}" for machine, parts in machines.items()]
    return "\n".join(lines)


def is_skipped(trial: Trial) -> bool:
    setup = trial.setup()
    return bool(setup and setup.skipped)


def rows_of(trial: Trial) -> list[Row]:
    if not trial.folder.exists():
        return [Row("", "not run")]
    setup = trial.setup()
    if is_skipped(trial):
        return [Row(job, f"not run: {setup.skipped}") for job in PARTS[trial.part].jobs]
    sides: Sides = {}
    failures = []
    for job in (PREPARE, *PARTS[trial.part].jobs):
        outcome = trial.outcome(job)
        sides |= outcome.turns
        if outcome.failure:
            cause = "".join(c if c.isprintable() else " " for c in outcome.failure[:_LONGEST_CAUSE])
            failures.append(Row(job, f"FAILED: {cause}; see {trial.log(job)}", failed=True))
        elif job != PREPARE and not outcome.turns:
            failures.append(Row(job, "no result", failed=True))
        if job == PREPARE and outcome.failure:
            break
    describe = {"agreement": _agreement, "training": _training}.get(trial.part, _speeds)
    return [*describe(sides, setup), *failures]


def _speeds(sides: Sides, setup: Setup) -> Iterator[Row]:
    others = [side for side in sides if not side.startswith(ROLLOUT)]
    for side, turns in sides.items():
        ratio = ""
        if side in others and ROLLOUT in sides:
            ratio = _ratio(sides[ROLLOUT], turns, setup)
        elif side not in (ROLLOUT, *others) and others:
            ratio = f"it over {others[0]}: {_ratio(turns, sides[others[0]], setup)}"
        rate = f"{median(turn.rate for turn in turns):,.0f} tokens/s"
        yield Row(side, rate, ratio, str(len(turns)), _work(turns[0]))


def _ratio(ours: list[Timed], theirs: list[Timed], setup: Setup) -> str:
    # One side may have had time for more turns. Only the same problems are compared.
    pairs = list(zip(ours, theirs, strict=False))
    ratio = median_and_range(a.rate / b.rate for a, b in pairs)
    if setup.speed != 1:
        ratio += f" on a card {setup.speed:g} times as fast"
    if all(a.card_seconds and b.card_seconds for a, b in pairs):
        by_card = (a.work / a.card_seconds / (b.work / b.card_seconds) for a, b in pairs)
        ratio += f"; {median_and_range(by_card)} by the card's steps"
    return ratio


def _agreement(sides: Sides, setup: Setup) -> Iterator[Row]:
    if sides.keys() != set(ENGINES):
        return
    name, (ours, theirs) = " and ".join(ENGINES), (sides[engine][0] for engine in ENGINES)
    if setup.simulated:
        yield Row(name, "not checked: a simulated card makes its scores up")
        return
    gap = Gap.between(ours.output, theirs.output)
    agree = gap.relative <= TOLERANCE
    result = (
        f"{'agree' if agree else 'DISAGREE'}: {ours.work} scores differ by {gap.relative:.3f} of "
        f"their spread (limit {TOLERANCE}), and by {gap.largest:.4f} at most"
    )
    yield Row(name, result, failed=not agree)


def _training(sides: Sides, setup: Setup) -> Iterator[Row]:
    for [step] in sides.values():
        where = ", by a tiny model on the CPU" if setup.simulated else ""
        yield Row(ROLLOUT, f"one step taken{where}; loss {step.output:.3f}", first=_work(step))


def _work(turn: Timed) -> str:
    text = f"{turn.work:,} {turn.unit} in {turn.seconds:,.1f} s"
    return f"{text}; {turn.counts}" if turn.counts else text


def _line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
