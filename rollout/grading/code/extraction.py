"""Finds the program in a response, among drafts, usage examples and their output."""

import ast
import re
import textwrap
from collections.abc import Collection

from rollout.base.python_source import DEFINITIONS, bound_names, parsed, read_names, undefined_names

_FENCE = re.compile(
    r"""
    (?:^(?P<indent>[ \t]*)|(?<=[:.!]\ )|(?<=:))  # At a line's start, or after "Here it is: "
    (?P<fence>`{3,}|~{3,})\ *(?P<language>[\w+\#-]*)[^`\n]*\n  # ```python
    (?P<code>.*?)
    (?: (?P<closed>
          (?P=fence) (?= [`~]*[ \t]*$ )
        | ^(?P=fence) (?= [ ]+\w+[ ,.!] | </ )  # ``` Hope this helps.
        ) [`~]*
      | \Z )
    """,
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
_PYTHON = ("", "python", "python3", "py", "py3", "pypy", "pypy3")
_STARTS_CODE = re.compile(r"^(def \w+\(|class \w+[(:]|import \w|from [\w.]+ import |@\w)", re.M)
_STARTS_PROSE = re.compile(r"[A-Z*`]|[<\[]/")  # Or a closing tag, such as [/PYTHON]
_HEADING = re.compile(r"\A\[?[A-Za-z]+\]? *\n+")  # Python would take it for a name.
_READS_INPUT = re.compile(r"\binput\b|\bstdin\b|\bopen\(0|\bread\(0|\bfileinput\b")
_DEFINES = re.compile(r"^(def|class) \w", re.MULTILINE)
_ACTS = re.compile(r"\b(return|yield)\b|\w\(")
_ASKED_FOR = re.compile(r"\bdef (\w+)\(|^assert (.*)|The tests call (.*)", re.MULTILINE)
_MOST_PROSE_LINES = 60


def asked_names(problem: str) -> set[str]:
    """The functions that a problem's text shows a signature or a test of."""
    shown = " ".join(part for match in _ASKED_FOR.findall(problem) for part in match)
    return set(re.findall(r"[^\W\d]\w*", shown))


def find_program(response: str, finished: bool, names: Collection[str]) -> str | None:
    """The last block that defines one of `names`, with what it needs from the other blocks.

    With no names, it is the last block that reads input. It may be only a function's body.
    """
    blocks = _blocks(response.replace("\r\n", "\n"), finished)
    if not blocks:
        return None
    main = _main_block(blocks, names)
    try:
        return _with_borrowed(main, [block for block in blocks if block is not main], names)
    except RecursionError:  # Python compiles deeper expressions than it can write out again.
        return main


def as_whole_program(program: str, prelude: str, names: Collection[str]) -> str:
    """A function's body is put under the signature that ends `prelude`."""
    if not prelude or _defines(program, names):
        return program
    # A reply often loses the indent of its first line, or of all its lines.
    bodies = [f"    {program.lstrip()}", textwrap.indent(textwrap.dedent(program), "    ")]
    if program[:1].isspace():
        bodies.insert(0, program)
    elif parsed(program) and _DEFINES.search(program):
        return program  # It is whole, and names its function wrongly.
    wholes = [f"{prelude.rstrip()}\n{body}" for body in bodies]
    return next(filter(parsed, wholes), wholes[0])


def example_line(program: str, names: Collection[str]) -> int | None:
    """Where a program that has defined all of its functions first tries them out."""
    tree = parsed(program)
    statements = tree.body if tree else []
    defining = [each for each in statements if isinstance(each, DEFINITIONS)]
    tested = [each for each in defining if each.name in names] or defining
    if not tested:
        return None
    signs = {"input", *(definition.name for definition in defining)}
    for statement in statements:
        is_later = statement.lineno > tested[-1].lineno and statement not in defining
        if is_later and not signs.isdisjoint(read_names(statement)):
            return statement.lineno
    return None


def _blocks(response: str, finished: bool) -> list[str]:
    fenced = list(_FENCE.finditer(response))
    blocks = [
        re.sub(rf"(?m)^{match['indent'] or ''}", "", match["code"]).strip("\n").rstrip()
        for match in fenced
        if match["language"].lower() in _PYTHON and (finished or match["closed"])
    ]
    blocks = [block for block in blocks if block and not block.startswith(">>>")]
    # A reply that continues the prompt's code may close a fence that it never opened.
    is_bare = bool(fenced) and not fenced[0]["language"]
    is_continuation = is_bare and (response[0] in " \t" or not fenced[0]["closed"])
    if finished and (is_continuation or not blocks):
        bare = _unfenced(response[: fenced[0].start()] if fenced else response)
        if bare:
            return [bare]
    return blocks


def _unfenced(text: str) -> str | None:
    """All of the text if it is code. Otherwise, the code between its opening and closing prose."""
    text = _HEADING.sub("", text.strip("\n").rstrip())
    starts = [0, *(match.start() for match in [_STARTS_CODE.search(text)] if match)]
    for start in starts:
        lines = text[start:].split("\n")
        # Prose starts at the margin. To cut anywhere else would mend a broken function.
        ends = [at for at, line in enumerate(lines) if at and _STARTS_PROSE.match(line)]
        for end in (len(lines), *reversed(ends[:_MOST_PROSE_LINES])):
            code = "\n".join(lines[:end]).rstrip()
            if _ACTS.search(code) and _is_code(code):
                return code
    return text[starts[1] :] if len(starts) > 1 else None


def _is_code(text: str) -> bool:
    bodies = (text, f"    {text}", textwrap.indent(text, "    "))
    return any(parsed(f"def function():\n{body}") for body in bodies) or bool(parsed(text))


def _defines(block: str, names: Collection[str], indent: str = "") -> bool:
    name = "|".join(map(re.escape, names))
    definition = rf"^{indent}((async +)?def|class) +({name})\b"
    assignment = rf"^(?P<name>{name}) *=(?!=| *(?P=name)\()"  # `area = area(2)` only uses it.
    return bool(names) and bool(re.search(f"{definition}|{assignment}", block, re.MULTILINE))


def _main_block(blocks: list[str], names: Collection[str]) -> str:
    """A block that is not valid may be chosen: an earlier draft is not what the model meant."""
    kinds = (
        [block for block in blocks if _defines(block, names, indent=r"[ \t]*")],
        [block for block in blocks if names and re.search(r"\breturn\b", block)],
        [block for block in blocks if _READS_INPUT.search(block) and _is_script(block)],
        [block for block in blocks if _DEFINES.search(block)],
        [block for block in blocks if _ACTS.search(block) and _is_code(block)],
        blocks,
    )
    main = next(filter(None, kinds))[-1]
    is_indented_whole = main[0].isspace() and _defines(textwrap.dedent(main), names)
    return textwrap.dedent(main) if is_indented_whole else main


def _is_script(block: str) -> bool:
    """An explanation may quote the line that reads the input, after the program."""
    return bool(re.search(r"\bprint\b|\bwrite\w*\(", block))


def _with_borrowed(main: str, others: list[str], names: Collection[str]) -> str:
    """Adds the imports, helpers and constants that `main` uses and only other blocks define."""
    tree = parsed(main) if others else None
    if tree is None:
        return main
    offered = [statement for other in filter(None, map(parsed, others)) for statement in other.body]
    latest = {name: statement for statement in offered for name in bound_names(statement)}
    borrowed: list[ast.stmt] = []
    defined = {name for statement in tree.body for name in bound_names(statement)}
    wanted = (undefined_names(main) | set(names)) - defined
    while wanted := wanted & latest.keys():
        statement = latest.pop(min(wanted))
        if statement not in borrowed:
            borrowed.append(statement)
            wanted |= undefined_names(ast.unparse(statement)) - defined
    parts = [ast.unparse(statement) for statement in offered if statement in borrowed]
    return "\n\n".join([*parts, main])
