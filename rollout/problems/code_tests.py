"""The tests that a row holds for a program, in the layouts of the published sets."""

import ast
import base64
import builtins
import io
import json
import pickletools
import re
import textwrap
import tokenize
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rollout.base.python_source import bound_names, parsed, read_names
from rollout.errors import UsageError
from rollout.problems.row import Row, fold
from rollout.problems.values import nested

_ASSERT_COLUMNS = ("test_list", "tests", "test_cases")
_SETUP_COLUMNS = ("test_imports", "test_setup_code")
_PAIR_COLUMNS = (
    *("input_output", "tests", "test_cases", "public_tests", "private_tests", "generated_tests"),
    *("official_tests", "public_test_cases", "private_test_cases"),
)
_TEST_COLUMNS = frozenset(map(fold, ("test", "inputs", *_ASSERT_COLUMNS, *_PAIR_COLUMNS)))
_OTHER_JUDGING = {
    "input_file": "reads a named file",
    "interaction_format": "is interactive",
    "generated_checker": "has several right outputs",
}
_CHECKING_CALL = re.compile(r"assert\w*|fail\w*|raises|exit")
_PACKED = re.compile(r"eJ[A-Za-z0-9+/=]+")
_MAX_UNPACKED_BYTES = 256 << 20
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
_OPENS_AS_CODE = re.compile(
    r"""(?x) (?:\s*\#.*\n)* \s*                             # Comments, and then
    (?: (?:async\ )?def\ \w+\( | class\ \w+[(:] | @\w       # def add(
      | (?:from\ [\w.]+\ )?import\ )                        # from typing import
    """
)
_BINDS = re.compile(r"^(?:(?:def|class|import|from) (\w+)|(\w+) ?=)", re.MULTILINE)


@dataclass(frozen=True)
class Asserts:
    """Code that raises unless the program is right."""

    source: str
    names: frozenset[str]
    """What it expects the program to define."""
    prelude: str = ""
    """The problem's text, where that is code which the program continues."""
    example: str = ""
    """One test, if the problem may well not name the function."""


@dataclass(frozen=True)
class Case:
    given: str
    """Standard input, or the function's arguments as JSON."""
    accepted: tuple[Any, ...]
    """The output, or each value that the function may return."""


@dataclass(frozen=True)
class Cases:
    cases: tuple[Case, ...]
    function: str | None

    @property
    def names(self) -> frozenset[str]:
        return frozenset([self.function] if self.function else [])


def read_tests(row: Row) -> Asserts | Cases | None:
    """None if the row has no tests. Raises `UsageError`, with no place, if they cannot be run."""
    if _TEST_COLUMNS.isdisjoint(map(fold, row.values)):
        return None
    return _asserts(row) or _cases(row)


def usable_tests(row: Row) -> Asserts | Cases | None:
    """For a row that may be no code problem at all. The code grader reports what is amiss."""
    try:
        return read_tests(row)
    except UsageError:
        return None


def with_call_shown(text: str, tests: Asserts | Cases) -> str:
    """The problem's text, which now says which function the tests call."""
    names = {name for name in tests.names if not hasattr(builtins, name)} or tests.names
    if not names or any(re.search(rf"\b{re.escape(name)}\(", text) for name in names):
        return text
    if isinstance(tests, Asserts) and tests.example:
        return f"{text}\n\nYour code must pass tests such as this one:\n{tests.example}"
    return f"{text}\n\nThe tests call {', '.join(f'`{name}`' for name in sorted(names))}."


def with_plain_spaces(text: str) -> str:
    """Undoes the no-break and zero-width spaces that web pages and editors put into code."""
    return text if text.isascii() else _INVISIBLE.sub("", _ODD_SPACE.sub(" ", text))


def _valid(code: str, what: str) -> str | None:
    """The code as it is, or else with plain spaces. None if neither is valid Python."""
    if parsed(code):
        return code
    plain = with_plain_spaces(code)
    if not parsed(plain):
        return None
    for token in tokenize.generate_tokens(io.StringIO(plain).readline):
        text = token.string.strip()
        is_remark = text.startswith("#") or token.line.strip().startswith(('"""', "'''"))
        if text not in code and not is_remark:
            raise UsageError(
                f"there are no-break or invisible spaces in its {what}, and the one on line "
                f"{token.start[0]} may be part of a string; replace them with plain spaces"
            )
    return plain


def _syntax_error(code: str) -> str:
    """Why code is not valid, even with plain spaces."""
    try:
        compile(with_plain_spaces(code), "source", "exec", dont_inherit=True)
    except SyntaxError as error:
        return f"line {error.lineno}: {error.msg}"
    except (ValueError, RecursionError, MemoryError):
        pass
    return "it cannot be compiled"


def _cell(row: Row, name: str) -> Any:
    return next((row.get(column) for column in row.spellings(name)), None)


def _texts(cell: Any) -> list[str]:
    cell = nested(cell)
    items = cell if isinstance(cell, list) else [cell]
    return [item for item in items if isinstance(item, str) and item.strip()]


def _asserts(row: Row) -> Asserts | None:
    listed = [test for name in _ASSERT_COLUMNS for test in _texts(_cell(row, name))]
    tests = _texts(_cell(row, "test")) or listed
    if not tests:
        return None
    setup = [code for name in _SETUP_COLUMNS for code in _texts(_cell(row, name))]
    source = "\n".join([*setup, *tests]).replace("\r\n", "\n")
    tree = parsed(source)
    if tree is None:
        source = _valid(source, "tests") or source
        tree, listed = parsed(source), list(map(with_plain_spaces, listed))
    if tree is None:
        raise UsageError(f"its tests are not valid Python ({_syntax_error(source)})")
    entry_point = with_plain_spaces("".join(_texts(_cell(row, "entry_point")))).strip()
    if entry_point and parsed(entry_point) is None:
        raise UsageError(f'its entry_point "{entry_point[:60]}" is not a name')
    source = _runnable(source, tree, entry_point)
    if entry_point:
        names = frozenset(re.findall(r"\w+", entry_point))
    else:
        first_test = parsed(listed[0]) if listed else None
        names = _called(first_test or tree, tree)
    prelude = _prelude(_cell(row, "prompt"), names) if entry_point else ""
    return Asserts(source, names, prelude, listed[0].strip() if listed else "")


def _runnable(source: str, tree: ast.Module, entry_point: str) -> str:
    """Many sets only define their tests, and any program would pass tests that never ran."""
    calls = []
    used = read_names(tree)
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            if any(ast.unparse(base).endswith("TestCase") for base in node.bases):
                loader = "__import__('unittest').defaultTestLoader"
                calls.append(f"{loader}.loadTestsFromTestCase({node.name}).debug()")
                # It would exit the process, whatever the outcome.
                source = re.sub(r"\bunittest\.main\(.*\)", "pass", source)
            elif node.name.startswith("Test") and node.name not in used:
                calls += [f"{node.name}().{name}()" for name in _test_functions(node)]
        elif isinstance(node, ast.FunctionDef) and node.name == "check" and "check" not in used:
            if not entry_point:
                raise UsageError("its test defines check(), and it has no entry_point to check")
            # The program's function may be called `check` too.
            calls.append(f"check(eval({entry_point!r}, vars(__import__('solution'))))")
    calls += [f"{name}()" for name in _test_functions(tree) if name not in used]
    runs = calls or any(map(_does_something, tree.body))
    if not (runs and any(map(_is_a_check, ast.walk(tree)))):
        raise UsageError("its tests assert nothing, so any program would pass")
    return "\n".join([source, *calls])


def _test_functions(parent: ast.Module | ast.ClassDef) -> Iterator[str]:
    for node in parent.body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name[:4] == "test":
            needs_fixtures = len(node.args.args) > isinstance(parent, ast.ClassDef)
            if needs_fixtures or isinstance(node, ast.AsyncFunctionDef):
                if node.name in read_names(parent):
                    continue
                raise UsageError(f"its test {node.name} needs pytest to call it")
            yield node.name


def _does_something(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return False
    if isinstance(statement, ast.Expr) and not isinstance(statement.value, ast.Call):
        return False  # Such as `f(1) == 2`, with no assert.
    return any(isinstance(node, ast.Assert | ast.Raise | ast.Call) for node in ast.walk(statement))


def _is_a_check(node: ast.AST) -> bool:
    """A test that only prints or returns its outcome passes every program that does not crash."""
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        return bool(_CHECKING_CALL.fullmatch(name))
    return isinstance(node, ast.Assert | ast.Raise)


def _called(test: ast.Module, all_tests: ast.Module) -> frozenset[str]:
    own = {
        name
        for statement in all_tests.body
        if not (isinstance(statement, ast.ImportFrom) and statement.module == "solution")
        for name in bound_names(statement)
    }
    calls = (node.func for node in ast.walk(test) if isinstance(node, ast.Call))
    return frozenset(call.id for call in calls if isinstance(call, ast.Name)) - own


def _prelude(prompt: Any, names: frozenset[str]) -> str:
    """A signature needs no body if it has a docstring. Otherwise it is given an empty one.

    To take broken code for prose would fail each program that uses its imports or its helpers.
    """
    if not isinstance(prompt, str):
        return ""
    for text in dict.fromkeys((prompt.lstrip(), textwrap.dedent(prompt))):
        for code in (text, f"{text.rstrip()}\n    pass\n"):
            valid = _valid(code, "prompt") or ""
            tree = parsed(valid)
            if tree and any(map(bound_names, tree.body)):
                return valid
    plain = with_plain_spaces(prompt)
    is_code = _OPENS_AS_CODE.match(plain) and any(f"def {name}(" in plain for name in names)
    if is_code and {"".join(found) for found in _BINDS.findall(plain)} - names:
        cause = _syntax_error(f"{prompt.strip()}\n    pass\n")
        raise UsageError(f"its prompt starts as Python, and is not valid ({cause})")
    return ""


def _cases(row: Row) -> Cases | None:
    groups = {name: _decoded(name, _cell(row, name)) for name in _PAIR_COLUMNS}
    if _cell(row, "inputs") is not None and _cell(row, "outputs") is not None:
        groups["inputs"] = {key: _decoded(key, _cell(row, key)) for key in ("inputs", "outputs")}
    groups = {name: group for name, group in groups.items() if group}
    function = _function(row, *groups.values(), nested(_cell(row, "metadata")))
    cases = [case for name, group in groups.items() for case in _listed(name, group, function)]
    if not cases:
        return None
    for column, trait in _OTHER_JUDGING.items():
        if _texts(_cell(row, column)):
            raise UsageError(f'the problem {trait} (see "{column}"), which no comparison can judge')
    return Cases(tuple(cases), function)


def _decoded(column: str, cell: Any) -> Any:
    if not isinstance(cell, str) or not cell.strip():
        return cell
    try:
        value = nested(_unpacked(cell) if _PACKED.fullmatch(cell) else cell.strip())
    except (ValueError, zlib.error):
        value = None
    if not isinstance(value, list | dict):
        raise UsageError(f'"{column}" is not JSON')
    return value


def _unpacked(cell: str) -> str:
    """LiveCodeBench pickles and compresses its JSON. To load the pickle could run its code."""
    pickled = zlib.decompressobj().decompress(base64.b64decode(cell), _MAX_UNPACKED_BYTES)
    return "".join(text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str))


def _function(row: Row, *holders: Any) -> str | None:
    for holder in (*holders, row.values):
        for key in ("fn_name", "func_name"):
            if isinstance(holder, dict) and isinstance(name := holder.get(key), str) and name:
                return name
    return None


def _listed(column: str, group: Any, function: str | None) -> list[Case]:
    """From a list of inputs beside one of outputs, or from a list of pairs."""
    if isinstance(group, dict):
        inputs, outputs = (group.get(key, group.get(f"{key}s")) for key in ("input", "output"))
    elif isinstance(group, list) and all(isinstance(pair, dict) for pair in group):
        inputs = [pair.get("input") for pair in group]
        outputs = [pair.get("output", pair.get("expected_output")) for pair in group]
    else:
        inputs = outputs = None
    if not (isinstance(inputs, list) and isinstance(outputs, list)) or len(inputs) != len(outputs):
        raise UsageError(f'"{column}" does not hold one output for each input')
    if function is None:
        pairs = zip(inputs, outputs, strict=True)
        return [Case(_lines(column, given), (_lines(column, output),)) for given, output in pairs]
    return _calls(column, inputs, outputs)


def _lines(column: str, value: Any) -> str:
    if isinstance(value, list):
        return "".join(_lines(column, line).removesuffix("\n") + "\n" for line in value)
    if value is None or isinstance(value, dict):
        raise UsageError(f'"{column}" has an input or output that is not text')
    return str(value).replace("\r\n", "\n")


def _calls(column: str, inputs: list[Any], outputs: list[Any]) -> list[Case]:
    accepted: list[tuple[Any, ...]]
    if all(isinstance(given, str) for given in inputs):  # A line of JSON for each argument.
        try:
            inputs = [[*map(json.loads, given.strip().split("\n"))] for given in inputs]
            accepted = [(json.loads(output),) for output in outputs]
        except (ValueError, TypeError) as error:
            raise UsageError(f'"{column}" has arguments or a result that are not JSON') from error
    elif all(isinstance(output, list) and len(output) == 1 for output in outputs):
        # APPS wraps the results of some problems in lists, and does not say which.
        accepted = [(output[0], output) for output in outputs]
    else:
        accepted = [(output,) for output in outputs]
    if not all(isinstance(given, list) for given in inputs):
        raise UsageError(f'"{column}" has an input that is not a list of arguments')
    return [Case(json.dumps(given), each) for given, each in zip(inputs, accepted, strict=True)]
