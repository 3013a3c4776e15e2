"""Tells from a builder's source, without running it, whether Trimtab can call it."""

import ast
from collections.abc import Iterator
from inspect import Parameter, Signature
from pathlib import Path

from trimtab.errors import InputError, suggest
from trimtab.spec.models import BATCH_SIZE, Model
from trimtab.store.builder_code import module_files, parse

_INFO = "info"
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_MOST_HOPS = 8


def check_call(model: Model, signature: Signature) -> None:
    """The call is `build(inputs, outputs, **params)`, with `info` if the builder has a parameter of that name."""
    build, every = model.build, list(signature.parameters.values())
    kinds, function = {one.kind for one in every}, build.rpartition(":")[2]
    first = [one.name for one in every if one.kind in _POSITIONAL][:2]
    if _INFO in first or (len(first) < 2 and Parameter.VAR_POSITIONAL not in kinds):
        raise InputError(
            f"{build} takes ({', '.join(signature.parameters)}), but a builder is first given the input tensors and "
            f"the number of outputs. Write `def {function}(inputs, outputs):`, build the model on the tensors in the "
            "dict `inputs`, end it with `outputs` units, and return it compiled."
        )
    others, given = [one for one in every if one.name not in first], model.argument_names()
    accepted = [one.name for one in others if one.kind in _NAMED and one.name != _INFO]
    for name in given:
        if name in first or (name == _INFO and name in signature.parameters):
            raise InputError(f"Trimtab itself gives {build} the argument '{name}'. Remove it from params or grid.")
        if name not in accepted and Parameter.VAR_KEYWORD not in kinds:
            hint = suggest(name, accepted) if accepted else "Remove it from params or grid."
            raise InputError(f"{build} has no argument '{name}'. {hint}")
    passed = {_INFO, *given, *({BATCH_SIZE} & {*model.grid, *model.random})}
    for one in others:
        if one.kind == Parameter.POSITIONAL_ONLY and (one.default is one.empty or one.name == _INFO):
            raise InputError(f"{build} takes '{one.name}' only by position, but it is given by name. Remove the `/`.")
        if one.kind in _NAMED and one.default is one.empty and one.name not in passed:
            raise InputError(f"{build} needs the argument '{one.name}'. Set it in params, or give it a default.")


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
