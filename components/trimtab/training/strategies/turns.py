"""Which models train together, and which worker takes which of them in a turn of hopping."""

import math
from collections.abc import Sequence


def wave_size(waiting: int, most: int, least: int) -> int:
    """The next wave's models. It goes above `most` sooner than leave any wave with under `least`."""
    if least == 1:
        return min(waiting, most)
    return math.ceil(waiting / max(1, min(math.ceil(waiting / most), waiting // least)))


def assign_visits(shards: Sequence[int], workers: int) -> list[int]:
    """The worker for each visit, given the shard that it is to.

    A shard stays with its worker, unless that would leave one worker two visits behind another. So with at least as
    many visits as workers none is idle, also once models have dropped out or where shards do not divide evenly.
    """
    queues: list[list[int]] = [[] for _ in range(workers)]
    for visit, shard in enumerate(shards):
        queues[shard % workers].append(visit)
    while len(longest := max(queues, key=len)) > len(shortest := min(queues, key=len)) + 1:
        shortest.append(longest.pop())
    holders = {visit: worker for worker, queue in enumerate(queues) for visit in queue}
    return [holders[visit] for visit in range(len(shards))]
