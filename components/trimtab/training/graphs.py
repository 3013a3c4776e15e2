"""Lets models whose graphs are equal, as in a search over learning rates, run through one compiled function."""

import hashlib
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any

import tensorflow as tf

from trimtab.serving.tensorflow_internals import NAMING_ATTRIBUTES, call_with_captures

_MOST_KEPT_VALUES = 1 << 21
"""In the variables of a function that is kept from one wave to the next."""


def _traced(function: Callable[..., Any], specs: list[Any], jit_compile: bool | None = None) -> Any:
    return tf.function(function, specs, autograph=False, jit_compile=jit_compile).get_concrete_function()


class _Kind:
    """The first of some equal functions. TensorFlow optimises and compiles it once, for whichever variables."""

    def __init__(self, function: Any, specs: list[Any]) -> None:
        self.plain, self._specs = function, specs
        self._variables = function.variables  # The function holds them weakly, and may outlive their model.
        self.uses = 0
        """Since the last `forget`."""

    @property
    def size(self) -> int:
        return sum(variable.shape.num_elements() or 0 for variable in self._variables)

    @cached_property
    def compiled(self) -> Any:
        function = self.plain  # Not through `self`, since a cycle would keep the model's variables until a collection.
        return _traced(lambda *arguments: function(*arguments), self._specs, jit_compile=True)


_kinds: dict[str, _Kind] = {}


class Graph:
    """A traced function, which runs on its own variables and constants whichever function's code it shares."""

    def __init__(self, function: Callable[..., Any], specs: list[Any]) -> None:
        self._own = own = _traced(function, specs)
        library = {called.signature.name: called for called in own.graph.as_graph_def().library.function}
        self.operations = {node.op for part in (own.function_def, *library.values()) for node in part.node_def}
        self.variables = own.variables
        self._kind = _Kind(own, specs)
        # Such an operation keeps its generator in its kernel, so a model's draws would depend on the other models.
        if not any(map(is_random, self.operations)):
            self._kind = _kinds.setdefault(_fingerprint(own.function_def, library), self._kind)
        self._kind.uses += 1

    def plain(self, *arguments: Any) -> Any:
        return self._run(self._kind.plain, arguments)

    def compiled(self, *arguments: Any) -> Any:
        """The function, compiled by XLA."""
        return self._run(self._kind.compiled, arguments)

    def _run(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        captured = function.captured_inputs
        if self._kind.plain is not self._own:
            own = dict(zip(map(id, self._kind.plain.captured_inputs), self._own.captured_inputs, strict=True))
            captured = [own[id(tensor)] for tensor in captured]
        results = call_with_captures(function, list(map(tf.convert_to_tensor, tf.nest.flatten(arguments))), captured)
        if self._kind.plain is self._own:
            return results
        return tf.nest.pack_sequence_as(self._own.structured_outputs, tf.nest.flatten(results))  # Under its own keys.


def forget() -> None:
    """Lets go of the functions, and so of their models' variables. Small ones that a wave shared wait for the next."""
    for fingerprint, kind in list(_kinds.items()):
        if kind.uses < 2 or kind.size > _MOST_KEPT_VALUES:
            del _kinds[fingerprint]
        kind.uses = 0


def is_random(operation: str) -> bool:
    starts, ends = ("Random", "Stateful", "Rng", "SampleDistorted"), ("Normal", "Multinomial", "CandidateSampler")
    is_draw = operation.startswith(starts) or operation.endswith(ends)
    return is_draw and not operation.startswith(("Stateless", "StatefulPartitioned"))


def _fingerprint(definition: Any, library: Mapping[str, Any]) -> str:
    """A hash of every operation, constant, shape and edge. Not of names: Keras numbers layers across models."""

    @cache
    def of_called(name: str) -> str:
        return _of_function(library[name], of_called)

    return _of_function(definition, of_called)


def _of_function(definition: Any, of_called: Callable[[str], str]) -> str:
    arguments, nodes = definition.signature.input_arg, definition.node_def
    numbers = {part.name: number for number, part in enumerate([*arguments, *nodes])}

    def edge(text: str) -> tuple[bool, int, str]:
        name, _, output = text.removeprefix("^").partition(":")
        return text.startswith("^"), numbers[name], output

    def attributes(given: Mapping[str, Any]) -> list[tuple[str, Any]]:
        return [(name, attribute(given[name])) for name in sorted(given) if name not in NAMING_ATTRIBUTES]

    def attribute(value: Any) -> Any:
        called = [value.func] if value.HasField("func") else value.list.func
        return [(of_called(one.name), attributes(one.attr)) for one in called] or value.SerializeToString()

    parts: list[Any] = [attributes(definition.attr), sorted(map(edge, definition.control_ret.values()))]
    parts += [(one.type, [data.SerializeToString() for data in one.handle_data]) for one in arguments]
    parts += [attributes(definition.arg_attr[index].attr) for index in sorted(definition.arg_attr)]
    parts += [edge(definition.ret[output.name]) for output in definition.signature.output_arg]
    for node in nodes:
        edges = list(map(edge, node.input))
        data, control = [one for one in edges if not one[0]], sorted(one for one in edges if one[0])
        parts.append((node.op, node.device, data, control, attributes(node.attr)))
    return hashlib.sha256(repr(parts).encode()).hexdigest()
