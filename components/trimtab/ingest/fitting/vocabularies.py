"""Features that name one `vocabulary`. Their values are counted together, so that a value has one id in all of them."""

from collections.abc import Sequence
from dataclasses import replace

from trimtab.errors import InputError
from trimtab.ingest.selection import Selected

_SIZES = ("max_values", "hash_buckets")
_SPELT_ALIKE = {"integer", "text"}
"""12 and "12" are one key. A float has another spelling from 1e+10 on."""


def with_shared_sizes(selected: Sequence[Selected]) -> list[Selected]:
    """A size that one feature sets holds for all that share its vocabulary. Refuses those that cannot share one."""
    return [_as_its_group(column, selected) if column.settings.vocabulary else column for column in selected]


def counted_under(selected: Sequence[Selected]) -> list[int]:
    """For each column, the place of the first with the same vocabulary; or its own."""
    names = [column.settings.vocabulary for column in selected]
    return [names.index(name) if name else index for index, name in enumerate(names)]


def _as_its_group(column: Selected, selected: Sequence[Selected]) -> Selected:
    name = column.settings.vocabulary
    group = [other for other in selected if other.settings.vocabulary == name]
    for other in group:
        if other.value_type != column.value_type and {other.value_type, column.value_type} != _SPELT_ALIKE:
            raise InputError(
                f"features: '{column.name}' and '{other.name}' share the vocabulary '{name}', but hold "
                f"{column.value_type} and {other.value_type} values. Give them one type with CAST in source.sql."
            )
    sizes = {}
    for key in _SIZES:
        given = sorted({size for other in group if (size := getattr(other.settings, key)) is not None})
        if len(given) > 1:
            raise InputError(
                f"features: the vocabulary '{name}' has {key} {given[0]} and {given[1]}. Set it on one feature only."
            )
        sizes[key] = next(iter(given), None)
    return replace(column, settings=column.settings.model_copy(update=sizes))
