"""A place in an epoch, as plain JSON. It names all that the order follows from, so that it resumes no other.

The batch size and the columns of `batches` may change, and the dataset may be moved. A file without checksums counts as
changed if its name, size or number of rows has. A position of `to_torch` needs the same batch size and number of ranks;
with another number of workers, the same batches come in another order.
"""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError

from trimtab.errors import InputError


class Position(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format: Literal[1] = 1
    data: str
    """The fingerprint of the rows."""
    arguments: dict[str, bool | int]
    epoch: NonNegativeInt

    @classmethod
    def restored(cls, saved: Any, data: str, arguments: Mapping[str, bool | int]) -> Self:
        try:
            position = cls.model_validate(saved)
        except ValidationError:
            raise InputError(
                f"position is {repr(saved)[:200]}. Pass the dict that position() returned; one from batches() goes to "
                "batches(), and one from to_torch() to to_torch()."
            ) from None
        if position.data != data:
            raise InputError(
                "The position was saved on other rows: the files, the filters or the mixture have changed. Open the "
                f"data as it was then, or leave out the position and start epoch {position.epoch} again."
            )
        if changed := [name for name, value in arguments.items() if position.arguments.get(name) != value]:
            then = ", ".join(f"{name}={position.arguments.get(name)}" for name in changed)
            now = ", ".join(f"{name}={arguments[name]}" for name in changed)
            raise InputError(f"The position was saved with {then}, and this stream has {now}. Use {then}.")
        return position


class RowPosition(Position):
    rows_done: NonNegativeInt


class BatchPosition(Position):
    batches_left: list[tuple[NonNegativeInt, NonNegativeInt]]
    """Ranges of the epoch's batches. Each of a DataLoader's workers leaves the end of its own."""
