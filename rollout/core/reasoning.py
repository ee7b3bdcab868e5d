"""Tells a reasoning model's thinking from its response, and puts the two together again.

Every function knows the tags of `FAMILIES`. `own` adds those of the models at hand.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple


class Tags(NamedTuple):
    """A family writes `opening + reasoning + closing + response + ending`, line breaks included."""

    opening: str
    closing: str
    direct: str = ""
    """What announces the response, with or without reasoning before it."""
    ending: str = ""


def _channels(opening: str, switch: str, direct: str, ending: str = "") -> Tags:
    return Tags(opening, switch + direct, direct, ending)


THINK = Tags("<think>\n", "\n</think>\n\n")
FAMILIES = {
    "qwen": THINK,
    "mistral": Tags("[THINK]", "[/THINK]"),
    "seed": Tags("<seed:think>", "</seed:think>"),
    "exaone": Tags("<thought>\n", "\n</thought>\n\n"),
    "minimax": Tags("<mm:think>", "</mm:think>"),
    "gemma": Tags("<|channel>thought\n", "\n<channel|>"),
    "plamo": Tags("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>"),
    "gpt_oss": _channels(
        "<|channel|>analysis<|message|>", "<|end|><|start|>assistant", "<|channel|>final<|message|>"
    ),
    "muse": _channels(" to=self<|message|>", "<|eom|><|start|>assistant", " to=user<|message|>"),
    "inkling": _channels(
        "<|content_thinking|>",
        "<|end_message|><|message_model|>",
        "<|content_text|>",
        "<|end_message|>",
    ),
    "cohere": _channels(
        "<|START_THINKING|>", "<|END_THINKING|>", "<|START_RESPONSE|>", "<|END_RESPONSE|>"
    ),
    "cohere_text": _channels(
        "<|START_THINKING|>", "<|END_THINKING|>", "<|START_TEXT|>", "<|END_TEXT|>"
    ),
    "open_thoughts": _channels(
        "<|begin_of_thought|>\n\n",
        "\n\n<|end_of_thought|>\n\n",
        "<|begin_of_solution|>\n\n",
        "\n\n<|end_of_solution|>",
    ),
}

# gpt-oss, decoded without its special tokens: "analysisWe add them.assistantfinalIt is 7."
_BARE_OPENING = re.compile(r"analysis(?=[A-Z0-9$\\]|.*assistantfinal)", re.DOTALL)
_BARE_CLOSING = "assistantfinal"
_BARRED = "<|"
"""Most tags hold this, so one search rules them all out."""
AFTER_A_TAG = 8
"""How many characters can decide whether a tag is used, or only talked about."""

Own = tuple[Tags, ...]


class Markup(NamedTuple):
    """What stood around an output's parts: it was `before + reasoning + between + text + after`."""

    before: str = ""
    between: str = ""
    after: str = ""
    opened: bool = False
    """Whether the prompt had opened the reasoning."""


class Parts(NamedTuple):
    reasoning: str | None
    """None when the model did not think."""
    response: str
    """Empty when the reasoning was never closed."""


class _Spellings(NamedTuple):
    openings: tuple[str, ...]
    closings: tuple[str, ...]
    endings: tuple[str, ...]
    signs: tuple[str, ...]
    """A text that holds none of these holds no tag."""


@lru_cache
def _spellings(own: Own) -> _Spellings:
    families = (*own, *FAMILIES.values())
    closings = [_BARE_CLOSING]
    for tags in families:
        closings += [tags.closing, tags.direct, _end_of_thought(tags)]
    opening, closing = _longest_first(tags.opening for tags in families), _longest_first(closings)
    ending = _longest_first(tags.ending for tags in families)
    signs = {"<" if "<" in tag else tag for tag in (*opening, *closing, *ending)}
    return _Spellings(opening, closing, ending, (*signs, "analysis"))


def _end_of_thought(tags: Tags) -> str:
    """A family's first closing tag, unless it also parts two stretches of reasoning."""
    first = tags.closing.removesuffix(tags.direct).strip()
    return first if first.count("<") <= 1 else tags.closing.strip()


def _longest_first(tags: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({tag.strip() for tag in tags} - {""}, key=lambda tag: (-len(tag), tag)))


@lru_cache(maxsize=1024)
def _pattern(tags: tuple[str, ...]) -> re.Pattern[str]:
    """A tag in backticks, or one that is called a tag, is being talked about and not used."""
    return re.compile(f"(?>{'|'.join(map(re.escape, tags))})" + r"(?!`[^`]| tags?\b)")


def _spans(text: str, tags: Sequence[str]) -> list[tuple[int, int]]:
    """Where tags are used. Those with only white space between them count as one."""
    if "|" not in text or _BARRED not in text:  # One character is the quickest to look for.
        tags = [tag for tag in tags if _BARRED not in tag]
    present = tuple(tag for tag in tags if tag in text)
    if not present:
        return []
    # A pattern reads far more slowly than these do.
    start = min(text.find(tag) for tag in present)
    end = max(text.rfind(tag) + len(tag) for tag in present) + AFTER_A_TAG
    spans: list[tuple[int, int]] = []
    for found in _pattern(present).finditer(text, start, end):
        if spans and not text[spans[-1][1] : found.start()].strip():
            spans[-1] = (spans[-1][0], found.end())
        else:
            spans.append(found.span())
    return spans


@lru_cache
def any_tag(own: Own = ()) -> re.Pattern[str]:
    """Matches each known tag, as its one group."""
    spellings = _spellings(own)
    tags = _longest_first((*spellings.openings, *spellings.closings, *spellings.endings))
    return re.compile(f"({'|'.join(map(re.escape, tags))})")


def may_hold_tag(text: str, own: Own = ()) -> bool:
    """False only where `any_tag` finds none, which takes it ten times as long."""
    return any(map(text.__contains__, _spellings(own).signs))


def family_in(text: str, own: Own = ()) -> Tags | None:
    """The first family whose opening tag a chat template, or an output, holds."""
    return next((tags for tags in (*own, *FAMILIES.values()) if tags.opening.strip() in text), None)


def with_family(opening: str, closing: str) -> Tags:
    """A pair of tags, with what else its family writes, if that is known."""
    for tags in FAMILIES.values():
        if (tags.opening.strip(), tags.closing.strip()) == (opening.strip(), closing.strip()):
            return tags._replace(opening=opening, closing=closing)
    return Tags(opening, closing)


def ends_in_reasoning(prompt: str, own: Own = ()) -> bool:
    """Whether a rendered chat prompt has opened the reasoning on the model's behalf."""
    return prompt.rstrip().endswith(_spellings(own).openings)


def split_reasoning(output: str, opened: bool = False, own: Own = ()) -> Parts:
    """Split at the last closing tag; the opening tag may be in the prompt (`opened`) or absent."""
    return dissect(output, opened, own)[0]


@lru_cache(maxsize=1)  # Each sample is dissected for its parts, and at once again for its steps.
def dissect(output: str, opened: bool = False, own: Own = ()) -> tuple[Parts, Markup | None]:
    """The parts, and all that `join_reasoning` needs to give back `output` exactly.

    The markup is None when the whole output is the response.
    """
    spellings = _spellings(own)
    if not opened and not any(map(output.__contains__, spellings.signs)):
        return Parts(None, output), None
    openings, closings = _spans(output, spellings.openings), _spans(output, spellings.closings)
    if not openings and (bare := _BARE_OPENING.match(output)):
        openings = [bare.span()]
    if not (opened or openings or closings):
        return Parts(None, output), None

    end = len(output)
    if len(closings) > 1 and not output[closings[-1][1] :].strip():
        end = closings.pop()[0]  # A stray one after the response.
    if closings and not (openings and openings[-1][0] >= closings[-1][1]):
        thought_end, start = closings[-1]
    else:
        thought_end = start = end = len(output)
    response = output[start:end].lstrip()
    start = end - len(response)
    for ending in spellings.endings:
        if response.rstrip().endswith(ending):
            response = response.rstrip().removesuffix(ending).rstrip()
            break

    leads = openings and not output[: openings[0][0]].strip()
    thought = output[openings[0][1] if leads else 0 : thought_end].lstrip()
    before, thought = output[: thought_end - len(thought)], thought.rstrip()
    between, after = output[len(before) + len(thought) : start], output[start + len(response) :]
    closed = thought_end < len(output)
    reasoning = None if closed and not thought else thought
    return Parts(reasoning, response), Markup(before, between, after, opened)


def join_reasoning(reasoning: str | None, response: str, markup: Markup | None = None) -> str:
    """The output that had these parts. Without its `markup`, one in `<think>` tags."""
    if markup:
        return markup.before + (reasoning or "") + markup.between + response + markup.after
    if reasoning is None:
        return response
    return THINK.opening + reasoning + (THINK.closing + response if response else "")


def is_thinking(output: str, opened: bool, own: Own = ()) -> bool:
    """Whether `output` stops in the middle of its reasoning."""
    (_, response), markup = dissect(output, opened, own)
    return markup is not None and not response and not markup.between.strip()


def awaited_closing(output: str, own: Own = ()) -> str:
    """The tag that will close the reasoning which `output` stops in.

    Where the prompt opened it, that is the first of `own`.
    """
    return _end_of_thought(family_in(output, own) or (*own, THINK)[0])


def may_be_opening(output: str, own: Own = ()) -> bool:
    """Whether `output` could still turn out to be the tag that opens the reasoning."""
    begun = output.lstrip()
    return any(tag.startswith(begun) and tag != begun for tag in _spellings(own).openings)


def rest_of_closing(output: str, own: Own = ()) -> str:
    """What takes an `output` that stops in its reasoning to the start of its response.

    The model may have begun the closing tag itself.
    """
    closing = (own[0] if own else family_in(output) or THINK).closing
    rests = [
        spelt[size:]
        for spelt in (closing, closing.lstrip())
        for size in range(1, len(spelt))
        if output.endswith(spelt[:size])
    ]
    return min(rests, key=len, default=closing)


def in_tags(parts: Parts, tags: Tags, prompt_opens: bool) -> str:
    """Parts as a family writes them, without its `ending`."""
    reasoning, response = parts
    if reasoning is None:
        return (tags.closing if prompt_opens else tags.direct) + response
    opening = "" if prompt_opens else tags.opening
    return opening + reasoning + (tags.closing + response if response else "")


def as_own_output(text: str, opened: bool, prompt_opens: bool, template: str, own: Own = ()) -> str:
    """The start of an output, rewritten for a model that is to continue it as its own.

    `text` may come from a file or from another model, whose template `opened` the reasoning or did
    not. It gets the model's `own` tags, or those of its chat `template`, and a response is never
    left inside reasoning that this model's prompt opens.
    """
    tags = own[0] if own else family_in(template)
    if not tags and not prompt_opens:  # Its tags are unknown, if it has any.
        return THINK.opening + text if opened else text
    tags = tags or THINK
    parts, markup = dissect(text, opened, own)
    if markup is None:
        return in_tags(parts, tags, prompt_opens)
    closed = bool(markup.between.strip())
    written = markup.before + markup.between
    spelt = (tags.opening.strip(), _end_of_thought(tags), tags.direct.strip())
    if written.strip() and not any(tag and tag in written for tag in spelt):
        if parts.reasoning is not None and not parts.response:
            tail = tags.closing if closed else markup.between  # It may end in a step's separator.
            return in_tags(parts, tags, prompt_opens) + tail
        return in_tags(parts, tags, prompt_opens)
    has_opening = bool(markup.before.strip())
    if closed and parts.reasoning is None and not has_opening and not opened:
        return in_tags(parts, tags, prompt_opens) if prompt_opens else text
    if prompt_opens and has_opening and not opened:
        return text.lstrip().removeprefix(tags.opening.strip()).lstrip("\n")
    return text if prompt_opens or has_opening else tags.opening + text
