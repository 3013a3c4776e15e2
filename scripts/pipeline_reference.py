"""Prints the pipeline file's reference page from the typed models."""

import json
import types
import typing
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pydantic.fields import FieldInfo

from trimtab.spec.loading import section_in
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.section import Section

_HEAD = """# Pipeline file

<!-- Generated from components/trimtab/spec by `make docs`. -->

A pipeline file is YAML. An unknown key is an error. `--set KEY=VALUE` overrides a key for one run, with dots between
its parts: `--set train.epochs=10`, `--set models.0.params.units=[64]`.
"""
_WORDS = {str: "text", int: "integer", float: "number", bool: "boolean"}


def reference_page() -> str:
    return "\n".join([_HEAD, *_tables(Pipeline, "", {})])


def _tables(section: type[Section], prefix: str, shown: dict[tuple[type, str], str]) -> Iterator[str]:
    """A key that several sections have is described once. `shown` has where, by its class and its name."""
    yield f"## `{prefix[:-1]}`" if prefix else "## Top level"
    rows, shared = [], defaultdict(list)
    for name, field in section.model_fields.items():
        owner = next(one for one in section.__mro__ if name in vars(one).get("__annotations__", ()))
        if (place := shown.setdefault((owner, name), prefix)) != prefix:
            shared[place].append(f"`{name}`")
            continue
        meaning = " ".join((field.description or f"See `{prefix}{name}` below.").split())
        rows.append(f"| `{name}` | {_type(field.annotation)} | {_default(field)} | {meaning} |")
    yield f"\n{section.__doc__}\n"
    yield from (f"As in `{place[:-1]}`: {', '.join(names)}.\n" for place, names in shared.items())
    if rows:
        yield from ["| key | type | default | meaning |\n| --- | --- | --- | --- |", *rows, ""]
    for name, field in section.model_fields.items():
        if inner := section_in(field.annotation):
            holder = _type(field.annotation)
            part = ".N" if holder.startswith("list") else ".NAME" if holder.startswith("mapping of") else ""
            yield from _tables(inner, f"{prefix}{name}{part}.", shown)


def _type(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _type(arguments[0])
    if origin is typing.Literal:
        return " or ".join(f"`{value}`" for value in arguments)
    if origin in (typing.Union, types.UnionType):
        members = [member for member in arguments if member is not type(None)]
        return "value" if len(members) > 2 else " or ".join(map(_type, members))
    if origin in (list, dict):
        return f"{'list' if origin is list else 'mapping'} of {_type(arguments[-1])}"
    return "section" if section_in(annotation) else _WORDS.get(annotation, "value")


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default in (None, {}, []) or section_in(field.annotation):
        return ""
    return f"`{field.default if isinstance(field.default, str) else json.dumps(field.default)}`"


if __name__ == "__main__":
    print(reference_page(), end="")
