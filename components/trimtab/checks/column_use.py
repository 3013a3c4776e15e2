"""Which columns a model relies on: those whose shuffling raises its loss."""

from collections.abc import Callable, Sequence

Loss = Callable[[str | None], float]
"""A model's loss on some fixed rows, with the column of this name shuffled among them, or none."""
_MOST_COLUMNS, _LEAST_SHARE, _UNUSED_SHARE = 10, 0.03, 0.25


def used_and_unused(theirs: Loss, ours: Loss, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The columns that `theirs` relies on, the weightiest first; and those of them that `ours` hardly does."""
    their_loss, our_loss = theirs(None), ours(None)
    needs = {name: theirs(name) - their_loss for name in names}
    # A column counts if it weighs beside the weightiest, or beside the gap that is to be explained.
    least = max(0.0, min(_LEAST_SHARE * max(needs.values()), (our_loss - their_loss) / 2))
    used = sorted((name for name in names if needs[name] > least), key=lambda name: -needs[name])[:_MOST_COLUMNS]
    own = {name: ours(name) - our_loss for name in used}
    # A surer model loses more by any shuffle, so each one's reliance counts as a share of its total.
    scale = min(1.0, max(_LEAST_SHARE, sum(own.values()) / (sum(needs[name] for name in used) or 1)))
    return used, [name for name in used if own[name] < _UNUSED_SHARE * scale * needs[name]]
