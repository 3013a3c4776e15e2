"""Keeps a model's layers, weights and optimizer its own in a pickle. Keras would pickle each as a copy."""

import operator
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from trimtab.errors import InputError
from trimtab.notebook.keras_objects import (
    custom_objects,
    is_model,
    is_saveable,
    is_stateful,
    named_apart,
    unsaved_attributes,
)

_WAY = "Pass a function that builds and compiles the model, and makes all of these inside"


@dataclass(frozen=True, eq=False)
class Lookup:
    """It is pickled as the call `get(holder, key)`, so it loads as a part of the loaded model."""

    get: Callable[[Any, Any], Any]
    holder: Any
    """The model, or another lookup."""
    key: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return self.get, (self.holder, self.key)

    def within(self, model: Any) -> Any:
        return self.get(self.holder.within(model) if isinstance(self.holder, Lookup) else model, self.key)

    def as_code(self, model: str) -> str:
        holder = self.holder.as_code(model) if isinstance(self.holder, Lookup) else model
        return f"{holder}.{self.key}" if self.get is getattr else f"{holder}[{self.key!r}]"


@dataclass(frozen=True)
class Flag:
    """It is pickled as the call that sets a part's `trainable`."""

    part: Lookup
    is_trainable: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return setattr, (self.part, "trainable", self.is_trainable)


def unsaved_flags(model: Any) -> list[Flag]:
    """Returns what to set, in order, to freeze the loaded model as this one is.

    A class of the user's own makes its layers anew when it is loaded, whatever was frozen in them since.
    """
    keras = sys.modules["keras"]
    with named_apart(model) as objects, warnings.catch_warnings(action="ignore"):
        if not any(isinstance(one, type) and issubclass(one, keras.Layer) for one in objects.values()):
            return []
        rebuild, arguments = model.__reduce__()
        with keras.saving.custom_object_scope(objects):
            loaded = rebuild(*arguments)
    flags, lookups = [], parts_of(model).values()
    for kind in (keras.Layer, keras.Variable):  # Setting a layer's flag sets those of all that it holds.
        for lookup in (one for one in lookups if isinstance(one.within(model), kind)):
            with suppress(AttributeError, LookupError):  # It was added later, and is not in the loaded model.
                if lookup.within(loaded).trainable != (flag := lookup.within(model).trainable):
                    lookup.within(loaded).trainable = flag
                    flags.append(Flag(lookup, flag))
    return flags


def lookups_among(used: Sequence[Any], used_by: Callable[[Any], list[Any]]) -> dict[int, Lookup]:
    """Returns, by id, a lookup for each of these Keras objects that is a part of a model among them.

    `used_by` gives the Keras objects that pickling a value would meet.
    """
    parts = {id(one): parts_of(one) for one in used if is_model(one)}
    models = [one for one in used if is_model(one) and not any(id(one) in held for held in parts.values())]
    found: dict[int, Lookup] = {}
    for model in models:
        own, weights = parts[id(model)], set(map(id, model.weights))
        for other in used:
            is_apart = other is not model and id(other) not in own
            if is_apart and weights & set(map(id, getattr(other, "weights", ()))):
                raise InputError(
                    f"it uses '{model.name}' and '{other.name}', which share weights that the workers would get as "
                    f"two copies. {_WAY}."
                )
        # The model is loaded with its classes and functions, so what those use has to be there before it.
        earlier = {id(one) for one in used_by(custom_objects(model))}
        for one in used_by(unsaved_attributes(model)):
            if id(one) in earlier and id(one) in own:
                raise InputError(
                    f"'{one.name}' is used from outside both by a callback or to_prediction and by one of the model's "
                    f"own classes or functions, so the workers would get a copy of it. {_WAY}."
                )
        found |= {key: lookup for key, lookup in own.items() if key not in earlier}
    return found


def parts_of(model: Any) -> dict[int, Lookup]:
    """Returns the shortest way from the model to each of its parts, by the part's id."""
    found: dict[int, Lookup] = {}
    seen, waiting = {id(model): model}, deque([(model, model)])
    while waiting:
        value, holder = waiting.popleft()
        for get, key in _ways_into(value):
            if id(part := get(value, key)) not in seen:
                seen[id(part)] = part  # Kept, or a later object could get its id.
                waiting.append((part, lookup := Lookup(get, holder, key)))
                found |= {id(part): lookup} if is_stateful(part) else {}
    return found


def _ways_into(value: Any) -> Iterator[tuple[Callable[[Any, Any], Any], Any]]:
    keras = sys.modules["keras"]
    if isinstance(value, dict | list | tuple):
        yield from ((operator.getitem, key) for key in (value if isinstance(value, dict) else range(len(value))))
    elif is_saveable(value):
        # A graph of layers is loaded without its other attributes. Any other class sets its own again.
        is_graph = isinstance(value, keras.Sequential | keras.Function)
        own = ["layers", "optimizer", "loss"] if is_graph else sorted(vars(value), key=lambda name: name[0] == "_")
        yield from ((getattr, name) for name in ("weights", *own) if hasattr(value, name))
