"""Multiple choice: the options that a problem lists, and the one that an output chooses."""

import re
from functools import lru_cache
from itertools import islice
from string import ascii_uppercase

from rollout.core.grading import Output
from rollout.grading.contract import Found
from rollout.grading.equivalence import plainly_equal
from rollout.grading.extraction import Style, extract
from rollout.grading.notation import bare, is_foreign, normalise, unwrap
from rollout.grading.prose import stated_answer
from rollout.grading.reading import read_value
from rollout.grading.sentences import LOOK_BACK, TAIL, concludes, last_sentences
from rollout.grading.values import MAX_ANSWER

ONE = r"(?:(?i:option|choice|letter) )?[(\[]? ?\b([A-J])\b ?[)\]]?"
LEADING = re.compile(
    rf"(?:(?i:either|both|clearly) )?{ONE}"
    rf"(?:(?:,? (?:or|and)(?: maybe| possibly)? |, ?|/| & ){ONE})*"
    r"(?:(?<=[)\]])|$| ?[.:,;]| \(| ?- ?(?=\w\w|\d)| (?:because|since|as|which|is)\b)"
)
FORMULA = re.compile(
    r"[(\[_^']| ?(?:[=+*/<>]|\\(?:c?dot|times|[lgn]e|ll|gg|approx|in|c[au]p|su[bp]set\w*|to|sim)\b)"
)
"""What follows a letter that is part of a formula, as in `[A] = 2` or `(A)^2`."""
MENTIONED = re.compile(
    r"(?<!\w)\(([A-J])\)|(?i:option|choice|choose|pick|select|go with) \(?([A-J])\b"
    r"|\b(?:is|be|it's|or|and) ([A-J])(?=[.,!)]|$| or\b| and\b)"
    r"|\b([A-J]) (?=is (?:correct|right|the)|or [A-J]\b)"
)
RULED_OUT = re.compile(r"\)? (?:is|are) (?:not|wrong|incorrect|false)")
REJECTING = re.compile(r"(?:not|n't|out|than)(?: be)?(?: option)? \(?$")
# How labels are written, surest first, and how many make a choice: "at A. Then" is no label.
LABELS = (
    (re.compile(r"(?m)^[ *-]*\(?([A-Z])[.)]\**\s"), 2),
    (re.compile(r"(?<![^\s$])\(?([A-Z])\)"), 2),
    (re.compile(r"(?<!\S)([A-Z])[.:] "), 4),
)
LAYOUT = re.compile(r"\\(?:text|math)(?:bf|rm)? ?\{ ?(\([A-Z]\))[ \\]*\}|\\q?quad|\\ ")
SUBQUESTION = re.compile(r"(?:Find|What|How|Which|Compute|Calculate|Determine|Show|Prove)\b")


def _plain(text: str) -> str:
    text = re.sub(r"\\[lr]angle|[⟨⟩]", "|", text[:MAX_ANSWER])  # They enclose no option's letter.
    return bare(normalise(text)).replace("$", "")


def letters(text: str) -> str | None:
    """The letters that text starts with, as in "(B) Paris" or "A or C"."""
    text = _plain(text)
    match = LEADING.match(text.upper() if len(text.strip("().")) == 1 else text)
    match = match or re.match(r"\([a-j]\)|[a-j]\)", text)
    if not match or (match[0].endswith((")", "]")) and FORMULA.match(text, match.end())):
        return None
    if match[0].endswith(",") and re.match(r" ?[A-Z] ?[=<>\\]", text[match.end() :]):
        return None  # B, C > 0
    chosen = re.findall(r"\b[A-J]\b", match[0]) or [match[0].strip("()").upper()]
    chosen += re.findall(r"\b(?:or|and) \(([A-J])\)", text)
    return ", ".join(sorted(set(chosen)))


def _mentioned(sentence: str) -> str | None:
    """The letters that a sentence names, apart from those that it rejects."""
    text, chosen = _plain(sentence), set()
    for match in MENTIONED.finditer(text):
        start, end = match.span(match.lastindex or 0)
        is_rejected = REJECTING.search(text[:start][-30:]) or RULED_OUT.match(text, end)
        if not is_rejected and not FORMULA.match(text, match.end()):
            chosen.add(text[start])
    return ", ".join(sorted(chosen)) or None


def _closing(response: str) -> list[str]:
    # A response may open with its choice. A list of the options chooses nothing.
    listed = [chosen for line in response[-TAIL:].splitlines() if (chosen := _line(line))]
    for sentence, before in islice(last_sentences(response), LOOK_BACK):
        if not concludes(sentence.rstrip(".") + ".", before):
            return []
        if not _line(sentence) and (chosen := _mentioned(sentence)):
            return [chosen]
    lines = response.strip().splitlines() or [""]
    chosen = _line(lines[-1]) or _line(lines[0])
    return [chosen] if chosen and len(listed) < 2 else []


def _line(line: str) -> str | None:
    return None if RULED_OUT.search(line) else letters(line)


def _stated(text: str) -> str | None:
    in_foreign = stated_answer(text) if is_foreign(text) else None
    return letters(text) or _mentioned(text) or in_foreign or unwrap(text)


STYLE = Style(_stated, _closing)


@lru_cache(maxsize=256)
def listed_options(problem: str) -> dict[str, str]:
    """The text of each option by its letter. Empty unless the problem offers a choice."""
    text = LAYOUT.sub(r" \1 ", problem[-30 * MAX_ANSWER :]) if "B" in problem else ""
    for pattern, least in LABELS:
        parts, options = pattern.split(text), dict[str, str]()
        for letter, body in zip(parts[1::2], parts[2::2], strict=True):
            options = {} if letter == "A" else options
            if ascii_uppercase.index(letter) == len(options):
                line = body.strip().partition("\n")[0].rstrip(",;")
                options[letter] = line.strip("$ ") if line.count("$") == 1 else line
        if len(options) >= least:
            return {} if any(map(SUBQUESTION.match, options.values())) else options
    return {}


def option_saying(options: dict[str, str], text: str) -> str | None:
    """The letter of the one option that plainly says `text`."""
    value = read_value(text)
    found = [letter for letter, body in options.items() if plainly_equal(read_value(body), value)]
    return found[0] if len(found) == 1 else None


def extract_choice(output: Output, options: dict[str, str]) -> Found | None:
    """The letters that the output chooses, by name or by text; else its answer as it stands."""
    found = extract(output, STYLE)
    if found:
        readings = (found.answer, *found.rivals)
        chosen = [one for text in readings if (one := _choice(options, text))]
        if chosen:  # A box that is no option is working, and yields to a letter stated after it.
            rule = found.rule if _choice(options, found.answer) else "marker"
            answer, *rivals = dict.fromkeys(chosen)
            return Found(answer, rule, tuple(rivals))
    if options and (worked := extract(output)):
        readings = (worked.answer, *worked.rivals)
        answer, *rivals = dict.fromkeys(_choice(options, text) or text for text in readings)
        return Found(answer, worked.rule, tuple(rivals))
    return found


def _choice(options: dict[str, str], text: str) -> str | None:
    return text if text in options else option_saying(options, text) or letters(text)
