"""Prints the Python reference page from the signatures and docstrings."""

import inspect
from collections.abc import Iterator
from typing import Any

import trimtab
from trimtab.dataset.reader import Dataset

_HEAD = """# Python

<!-- Generated from components/trimtab by `make docs`. -->

[Notebooks](notebook.md) and [Datasets](datasets.md) have examples.
[Airflow](airflow.md) and [Kubeflow](kubeflow.md) describe their own calls.
"""
_FITTED = "passed", "model_uri", "tracking_uri", "predict", "transform", "despite_rejection", "write_pipeline"
_DATASET = "num_rows", "columns", "batches", "to_tf", "to_torch", "row_groups", "read_table", "arrow_schema", "verify"
_RETURNED = {trimtab.Fitted: _FITTED, Dataset: _DATASET}
"""The classes that users are handed and do not make, with the members that are theirs to use."""


def reference_page() -> str:
    named = [getattr(trimtab, name) for name in trimtab.__all__]
    errors = [thing for thing in named if inspect.isclass(thing) and issubclass(thing, Exception)]
    lines = [_HEAD]
    for thing in [*filter(inspect.isfunction, named), trimtab.Estimator]:
        lines += _entry("##", f"trimtab.{thing.__name__}", thing)
    lines.append(f"## `trimtab.Model`\n\n{_text(trimtab.Model)}\n")
    for holder, members in _RETURNED.items():
        lines.append(f"## `{holder.__name__}`\n\n{_text(holder)}\n")
        for member in members:
            lines += _entry("###", f"{holder.__name__}.{member}", getattr(holder, member))
    lines.append("## Errors\n\n| error | meaning |\n| --- | --- |")
    lines += [f"| `trimtab.{error.__name__}` | {_text(error)} |" for error in errors]
    return "\n".join([*lines, ""])


def _entry(level: str, name: str, thing: Any) -> Iterator[str]:
    yield f"{level} `{name}`\n"
    if callable(thing):
        signature = inspect.signature(thing)
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
        yield f"    {thing.__name__}{inspect.Signature(bare)}\n"
    yield f"{_text(thing)}\n"


def _text(thing: Any) -> str:
    text = inspect.getdoc(thing)
    if not text or text.startswith(f"{getattr(thing, '__name__', '')}("):  # A dataclass makes one up.
        raise SystemExit(f"{thing} is in the reference, so it needs a docstring.")
    return text


if __name__ == "__main__":
    print(reference_page(), end="")
