"""Runs one job, in the confined process."""

import ast
import json
import os
import reprlib
import sys
from types import FunctionType, ModuleType
from typing import Any

from .job import LINE_BYTES, Job, Report

_PROGRAM, _TESTS = "solution.py", "tests.py"
_LONGEST_ERROR = 500

_brief = reprlib.Repr()
_brief.maxlist = _brief.maxtuple = _brief.maxset = _brief.maxdict = 30
_brief.maxstring = _brief.maxother = 200


def run(job: Job, mark: str, report_file: int) -> None:
    is_script = job.tests is None and job.function is None
    # Tests import the program, so its `if __name__ == "__main__"` does not run.
    module = ModuleType("__main__" if is_script else "solution")
    module.__file__ = sys.argv[0] = _PROGRAM
    sys.modules[module.__name__] = module
    try:
        tests = None if job.tests is None else _Tests(job.tests, report_file)
        _load(job, vars(module))
        if is_script:
            return
        if tests is None:
            report = Report(mark, returned=_call(job, vars(module)))
        else:
            tests.run(vars(module))
            report = Report(mark)
    except BaseException as error:
        if is_script and isinstance(error, SystemExit):
            raise
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        report = Report(error=_described(error), missing_module=missing)
    os.pwrite(report_file, json.dumps(report).encode(), LINE_BYTES)
    os._exit(0 if report.mark else 1)


def _load(job: Job, names: dict[str, Any]) -> None:
    exec(compile(job.prelude, "problem.py", "exec"), names)
    if job.example_line is None:
        exec(compile(job.program, _PROGRAM, "exec"), names)
        return
    statements = ast.parse(job.program, _PROGRAM).body
    count = sum(statement.lineno < job.example_line for statement in statements)
    exec(compile(ast.Module(statements[:count], []), _PROGRAM, "exec"), names)
    for statement in statements[count:]:
        try:
            exec(compile(ast.Module([statement], []), _PROGRAM, "exec"), names)
        except MemoryError:
            raise
        except Exception:
            continue


def _call(job: Job, names: dict[str, Any]) -> str:
    name = job.function or ""
    if hasattr(names.get("Solution"), name):
        function = getattr(names["Solution"](), name)
    else:
        function = eval(name, names)
    return json.dumps(function(*json.loads(job.arguments)), default=_plain)


def _plain(value: Any) -> Any:
    """NumPy's values, and iterables, as JSON can hold them."""
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _described(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return "The program exited before its tests had ended."
    return f"{type(error).__name__}: {error}".removesuffix(": ")[:_LONGEST_ERROR]


class _Tests:
    """Runs tests so that the one which fails is known, however the process ends."""

    def __init__(self, source: str, report_file: int) -> None:
        tree = ast.parse(source, _TESTS)
        self._instrument(tree)
        self._code = compile(tree, _TESTS, "exec")
        self._report_file = report_file
        self._compared: list[Any] = []

    def run(self, program: dict[str, Any]) -> None:
        # A copy, since the tests and the program may each have a helper of the same name.
        tests = sys.modules["__main__"] = ModuleType("__main__")
        vars(tests).update(program, __name__="__main__", _begin_=self._begin, _see_=self._see)
        try:
            FunctionType(self._code, vars(tests))()
        except BaseException as error:
            is_raised_by_test = self._note_failing_line(error)
            if type(error) is AssertionError and is_raised_by_test and self._compared:
                raise AssertionError(f"got {_brief.repr(self._compared[0])}") from error
            raise

    def _instrument(self, parent: ast.AST) -> None:
        """`assert a == b` becomes `assert _begin_(line) and _see_(a) == _see_(b)`."""
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, ast.Assert):
                test = node.test
                if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq):
                    test.left = _calling("_see_", test.left)
                    test.comparators[0] = _calling("_see_", test.comparators[0])
                begin = _calling("_begin_", ast.copy_location(ast.Constant(node.lineno), node))
                node.test = ast.copy_location(ast.BoolOp(ast.And(), [begin, test]), test)
            elif not isinstance(node, ast.expr):
                self._instrument(node)

    def _begin(self, line: int) -> bool:
        self._compared.clear()
        self._note_line(line)
        return True

    def _see(self, value: Any) -> Any:
        if _equals_anything(value):
            raise TypeError("the result claims to equal anything")
        self._compared.append(value)
        return value

    def _note_line(self, line: int) -> None:
        os.pwrite(self._report_file, line.to_bytes(LINE_BYTES), 0)

    def _note_failing_line(self, error: BaseException) -> bool:
        """Note the innermost line of the tests, and give whether that raised the error itself."""
        step, is_in_tests = error.__traceback__, False
        while step:
            is_in_tests = step.tb_frame.f_code.co_filename == _TESTS
            if is_in_tests:
                self._note_line(step.tb_lineno)
            step = step.tb_next
        return is_in_tests


def _equals_anything(value: Any) -> bool:
    try:
        return bool(value == object())
    except Exception:
        return False


def _calling(function: str, argument: ast.expr) -> ast.expr:
    name = ast.copy_location(ast.Name(function, ast.Load()), argument)
    return ast.copy_location(ast.Call(name, [argument], []), argument)
