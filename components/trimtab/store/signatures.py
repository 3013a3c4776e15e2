"""A builder's parameters, read from its source without running it."""

import ast
from collections.abc import Iterator
from inspect import Parameter, Signature
from pathlib import Path

from trimtab.errors import InputError
from trimtab.store.builder_code import module_files, parse

_MOST_HOPS = 8


def signature_in(file: Path, name: str, roots: list[Path], hops: int = _MOST_HOPS) -> Signature | None:
    """Follows aliases, and imports from `roots`. None where only running the code would tell, as with a decorator."""
    bindings = [node for node in parse(file).body if name in _names_bound(node)]
    match bindings[-1] if bindings and hops else None:
        case ast.AsyncFunctionDef(decorator_list=[]):
            raise InputError(f"build: '{name}' in {file} is a coroutine. Remove `async`.")
        case ast.FunctionDef(decorator_list=[], args=arguments) | ast.Assign(value=ast.Lambda(args=arguments)):
            return _signature(arguments)
        case ast.ClassDef(decorator_list=[], body=body):
            made_by = [one for one in body if isinstance(one, ast.FunctionDef) and one.name in ("__init__", "__new__")]
            if len(made_by) == 1 and not made_by[0].decorator_list:
                _, *parameters = _signature(made_by[0].args).parameters.values()
                return Signature(parameters) if made_by[0].args.args else None
        case ast.Assign(value=ast.Name(id=other)):
            return signature_in(file, other, roots, hops - 1)
        case ast.ImportFrom(module=str(module), names=names, level=level):
            other = next(alias.name for alias in names if (alias.asname or alias.name) == name)
            for root in file.parents[level - 1 : level] if level else roots:
                if found := module_files(module, root):
                    return signature_in(found[-1], other, roots, hops - 1)
    return None


def _names_bound(node: ast.AST) -> Iterator[str]:
    """By a statement of a module, also in its branches."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    else:
        for child in ast.iter_child_nodes(node):
            yield from _names_bound(child)


def _signature(arguments: ast.arguments) -> Signature:
    positional = [(one, Parameter.POSITIONAL_ONLY) for one in arguments.posonlyargs]
    pairs = [*positional, *((one, Parameter.POSITIONAL_OR_KEYWORD) for one in arguments.args)]
    defaults = [None] * (len(pairs) - len(arguments.defaults)) + arguments.defaults
    parameters = [
        Parameter(one.arg, kind, default=default or Parameter.empty)
        for (one, kind), default in zip(pairs, defaults, strict=True)
    ]
    if arguments.vararg:
        parameters.append(Parameter(arguments.vararg.arg, Parameter.VAR_POSITIONAL))
    for one, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        parameters.append(Parameter(one.arg, Parameter.KEYWORD_ONLY, default=default or Parameter.empty))
    if arguments.kwarg:
        parameters.append(Parameter(arguments.kwarg.arg, Parameter.VAR_KEYWORD))
    return Signature(parameters)
