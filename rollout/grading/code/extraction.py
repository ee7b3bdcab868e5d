"""Finds the program in a response, among drafts, usage examples and their output."""

import ast
import re
import textwrap
from collections.abc import Collection

from rollout.base.python_source import DEFINITIONS, bound_names, parsed, read_names, undefined_names
from rollout.grading.code.blocks import ACTS, Block, find_blocks, is_code
from rollout.problems.code_tests import with_plain_spaces

_READS_INPUT = re.compile(r"\binput\b|\bstdin\b|\bopen\(0|\bread\(0|\bfileinput\b")
_DEFINES = re.compile(r"^(def|class) \w", re.MULTILINE)
_ASKED_FOR = re.compile(r"\bdef (\w+)\(|^assert (.*)|The tests call (.*)", re.MULTILINE)
_SHOWS_MISTAKE = re.compile(
    r"(?i)\b(common|frequent|typical|classic) (mistake|error|pitfall|bug)|\bwhat not to do\b"
)
_SHOWS_CURE = re.compile(r"(?i)\b(avoid|prevent|without|fix|correct|right|better|final|handl)")
_MOST_PROGRAMS = 8


def asked_names(problem: str) -> set[str]:
    """The functions that a problem's text shows a signature or a test of."""
    shown = " ".join(
        part for match in _ASKED_FOR.findall(with_plain_spaces(problem)) for part in match
    )
    return set(re.findall(r"[^\W\d]\w*", shown))


def find_programs(response: str, finished: bool, names: Collection[str]) -> list[str]:
    """The blocks that define one of `names`, each with what it needs from the other blocks.

    With no names, they are those that read input. One may be only a function's body. The likeliest
    to be meant comes first: the last that the response does not show as a mistake.
    """
    blocks = find_blocks(response.replace("\r\n", "\n"), finished)
    # Of two that would do, the later one is taken.
    codes = [block.code for block in sorted(blocks, key=_is_shown_as_mistake, reverse=True)]
    mains = list(dict.fromkeys(reversed(_main_blocks(codes, names))))[:_MOST_PROGRAMS]
    return [_program(main, [code for code in codes if code != main], names) for main in mains]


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


def _is_shown_as_mistake(block: Block) -> bool:
    return bool(_SHOWS_MISTAKE.search(block.lead_in)) and not _SHOWS_CURE.search(block.lead_in)


def _program(main: str, others: list[str], names: Collection[str]) -> str:
    if main[0].isspace() and _defines(textwrap.dedent(main), names):
        main = textwrap.dedent(main)
    try:
        return _with_borrowed(main, others, names)
    except RecursionError:  # Python compiles deeper expressions than it can write out again.
        return main


def _defines(block: str, names: Collection[str], indent: str = "") -> bool:
    name = "|".join(map(re.escape, names))
    definition = rf"^{indent}((async +)?def|class) +({name})\b"
    assignment = rf"^(?P<name>{name}) *=(?!=| *(?P=name)\()"  # `area = area(2)` only uses it.
    return bool(names) and bool(re.search(f"{definition}|{assignment}", block, re.MULTILINE))


def _main_blocks(blocks: list[str], names: Collection[str]) -> list[str]:
    """Also those that are not valid: an earlier draft may not be what the model meant."""
    kinds = (
        [block for block in blocks if _defines(block, names, indent=r"[ \t]*")],
        [block for block in blocks if names and re.search(r"\breturn\b", block)],
        [block for block in blocks if _READS_INPUT.search(block) and _is_script(block)],
        [block for block in blocks if _DEFINES.search(block)],
        [block for block in blocks if ACTS.search(block) and is_code(block)],
    )
    return next(filter(None, kinds), blocks)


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
