"""Reads Python that nobody has vouched for, and never runs it."""

import ast
import builtins
import symtable
import threading
import warnings

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

_PARSING = threading.Lock()  # The filters of warnings belong to the whole process.


def parsed(source: str) -> ast.Module | None:
    """None unless it is a valid module. So a `return` outside a function gives None."""
    with _PARSING, warnings.catch_warnings(action="ignore"):
        try:
            tree = ast.parse(source)
            compile(tree, "source", "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
    return tree


def read_names(tree: ast.AST) -> set[str]:
    """In any scope."""
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Load)}


def undefined_names(source: str) -> set[str]:
    """The global names that valid source reads and never binds."""
    with _PARSING, warnings.catch_warnings(action="ignore"):
        module = symtable.symtable(source, "source", "exec")
    tables, used = [module], set()
    for table in tables:
        tables.extend(table.get_children())
        used |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global()}
    bound = {symbol.get_name() for symbol in module.get_symbols() if symbol.is_local()}
    return used - bound - set(dir(builtins))


def bound_names(statement: ast.stmt) -> set[str]:
    """The names that a definition, an import or an assignment binds."""
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        names = (node for each in targets for node in ast.walk(each) if isinstance(node, ast.Name))
        return {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return set()


def imported_modules(source: str) -> set[str]:
    """The top-level packages without which the source cannot run."""
    tree, names = parsed(source), set[str]()
    for statement in tree.body if tree else ():
        if isinstance(statement, ast.Import):
            names |= {alias.name for alias in statement.names}
        elif isinstance(statement, ast.ImportFrom) and statement.module:
            names.add(statement.module)
    return {name.partition(".")[0] for name in names}
