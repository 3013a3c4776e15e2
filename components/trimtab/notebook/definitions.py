"""Finds the text that defined a live function or class, where running it again would give the same one."""

import ast
import linecache
import types
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

from trimtab.notebook.pickling import codes_in, names_used

_SET_BY_PYTHON = {"__module__", "__doc__", "__dict__", "__weakref__", "__annotations__", "__slotnames__"}
_SET_BY_PYTHON |= {"__firstlineno__", "__static_attributes__", "__abstractmethods__", "_abc_impl"}
_PLAIN_DECORATORS = ("staticmethod", "classmethod", "property")


class NoText(Exception):
    """The text is gone, or does not say all that there is to the object."""


@dataclass(frozen=True)
class Definition:
    text: str
    """A statement at a module's top level, or a lambda."""
    needs: dict[str, Any]
    """The names that the statement itself evaluates, with their values."""
    uses: list[tuple[str, Any]]
    """Those that its functions look up when they are called."""
    attributes: set[str]
    """Every name in its functions, which may be that of a submodule."""


def definition_of(value: types.FunctionType | type) -> Definition:
    is_class = isinstance(value, type)
    functions = _methods(value) if isinstance(value, type) else {value.__name__: value}
    if not functions:
        raise NoText
    first = next(iter(functions.values()))
    source = "".join(linecache.getlines(first.__code__.co_filename, first.__globals__))
    try:
        tree = ast.parse(source)
        compiled = {_outline(code) for code in codes_in(compile(tree, "", "exec", dont_inherit=True))}
    except SyntaxError:
        raise NoText from None
    if any(vars(function) or _outline(function.__code__) not in compiled for function in functions.values()):
        raise NoText
    nodes = {name: _node_of(function, tree) for name, function in functions.items()}
    needs: dict[str, Any] = {}
    for name, node in nodes.items():
        needs |= _defaults(node.args, functions[name]) | _decorators(node, first.__globals__, is_class)
    whole: Any = next(iter(nodes.values()))
    if isinstance(value, type):
        whole = next((one for one in ast.walk(tree) if isinstance(one, ast.ClassDef) and whole in one.body), None)
        needs |= _class_needs(whole, value, nodes, first.__globals__)
    if getattr(whole, "name", "<lambda>") != value.__name__:
        raise NoText
    if whole.col_offset or isinstance(whole, ast.Lambda):
        text = ast.unparse(whole)
    else:  # With its comments.
        text = "\n".join(source.split("\n")[_first_line(whole) - 1 : whole.end_lineno])
    uses = [pair for function in functions.values() for pair in names_used(function).items()]
    names = {name for function in functions.values() for code in codes_in(function.__code__) for name in code.co_names}
    return Definition(text, needs, uses, names)


def is_literal(value: Any) -> bool:
    """True if its `repr` is Python for an equal value of the same types."""
    if type(value) in (list, tuple, dict):
        return all(map(is_literal, value.items() if isinstance(value, dict) else value))
    return type(value) in (bool, int, str, bytes, type(None)) or (type(value) is float and abs(value) < float("inf"))


def _methods(kind: type) -> dict[str, types.FunctionType]:
    plain = {name: getattr(one, "__func__", getattr(one, "fget", one)) for name, one in vars(kind).items()}
    return {name: one for name, one in plain.items() if isinstance(one, types.FunctionType)}


def _outline(code: types.CodeType) -> tuple[Any, ...]:
    """Shows whether a file was edited after it ran. IPython compiles each statement alone, so bytecode may differ."""
    constants = tuple(_outline(one) if isinstance(one, types.CodeType) else repr(one) for one in code.co_consts)
    return code.co_name, code.co_firstlineno, code.co_names, code.co_varnames, constants


def _first_line(node: Any) -> int:
    return int(min(one.lineno for one in (node, *getattr(node, "decorator_list", []))))


def _node_of(function: types.FunctionType, tree: ast.Module) -> ast.FunctionDef | ast.Lambda:
    place = function.__code__.co_name, function.__code__.co_firstlineno
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda))
    found = [node for node in nodes if (getattr(node, "name", "<lambda>"), _first_line(node)) == place]
    if len(found) != 1:
        raise NoText
    return found[0]


def _needs_for(node: ast.expr, value: Any, around: Mapping[str, Any]) -> dict[str, Any]:
    """Raises unless the expression, a literal or a dotted name, still gives this value."""
    first, *rest = ast.unparse(node).split(".")
    try:
        if first not in around:
            if is_literal(value) and repr(ast.literal_eval(node)) == repr(value):
                return {}
        elif reduce(getattr, rest, around[first]) is value:
            return {first: around[first]}
    except (ValueError, AttributeError):
        pass
    raise NoText


def _defaults(arguments: ast.arguments, function: types.FunctionType) -> dict[str, Any]:
    written = [*arguments.defaults, *filter(None, arguments.kw_defaults)]
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    if len(written) != len(values):
        raise NoText
    each = (_needs_for(node, value, function.__globals__) for node, value in zip(written, values, strict=True))
    return {name: value for needs in each for name, value in needs.items()}


def _decorators(node: ast.AST, around: Mapping[str, Any], is_method: bool = False) -> dict[str, Any]:
    """Any other decorator may have made something else of the function."""
    needs = {}
    for one in getattr(node, "decorator_list", []):
        if isinstance(one, ast.Call) and (name := ast.unparse(one.func)).endswith("register_keras_serializable"):
            first, given = name.partition(".")[0], [*one.args, *(keyword.value for keyword in one.keywords)]
            if first not in around or not all(isinstance(value, ast.Constant) for value in given):
                raise NoText
            needs[first] = around[first]
        elif not (is_method and ast.unparse(one) in _PLAIN_DECORATORS):
            raise NoText
    return needs


def _class_needs(node: Any, kind: type, methods: Mapping[str, ast.AST], around: Mapping[str, Any]) -> dict[str, Any]:
    bases = [base for base in kind.__bases__ if base is not object]
    if node is None or node.keywords or len(node.bases) != len(bases):
        raise NoText
    needs, written = _decorators(node, around), set()
    for base_node, base in zip(node.bases, bases, strict=True):
        needs |= _needs_for(base_node, base, around)
    for statement in node.body:
        match statement:
            case ast.FunctionDef(name=name) if methods.get(name) is statement:
                written.add(name)
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if name in vars(kind):
                needs |= _needs_for(value, vars(kind)[name], around)
                written.add(name)
            case ast.Expr(value=ast.Constant()):
                pass
            case _:
                raise NoText
    if vars(kind).keys() - written - _SET_BY_PYTHON:
        raise NoText
    return needs
