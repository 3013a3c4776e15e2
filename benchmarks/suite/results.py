"""From turns to what the JSON file holds: medians, spread, ratios and what went wrong."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import zip_longest

from suite.race import Race, Target, Turn


def of_race(race: Race, turns: Mapping[str, Sequence[Turn]], late: Sequence[str] = ()) -> dict:
    """`turns` are each contender's, with the warm-up first. Those that were `late` have none."""
    contenders = {name: _of_contender(taken) for name, taken in turns.items()}
    digests = {found for contender in contenders.values() for found in contender["digests"] or [""]}
    lost = [target for target in race.targets if target.ours in late or set(target.peers) <= set(late)]
    return {
        "late": list(late),
        "unmeasured": [
            {"work": one.work, "beside": one.beside, "is_failure": bool(one.least) or one.ours in late} for one in lost
        ],
        "contenders": contenders,
        "same_rows": "" not in digests and len(digests | {race.digest} - {""}) == 1,
        "digest": race.digest,
        "targets": [_of_target(target, contenders) for target in race.targets if target not in lost],
    }


def failures(races: Mapping[str, dict]) -> list[str]:
    """What makes the benchmark exit with 1."""
    found = []
    for name, race in races.items():
        if "error" in race:
            found.append(f"{name}: {race['error']}")
        elif not race["same_rows"]:
            digests = {"expected": race["digest"]} | {key: c["digests"] for key, c in race["contenders"].items()}
            found.append(f"{name}: the contenders did not deliver the same rows: {digests}")
        lost = [row for row in race.get("unmeasured", ()) if row["is_failure"]]
        found += [f"{row['work']} beside {row['beside']}: a contender missed its deadline" for row in lost]
        for row in race["targets"]:
            if row["median"] < row["fails_below"]:
                found.append(f"{row['work']} beside {row['beside']}: {row['median']:.2f}, below {row['fails_below']:g}")
    return found


def _of_contender(turns: Sequence[Turn]) -> dict:
    warm_up, *timed = turns
    names = dict.fromkeys(name for turn in turns for name in turn.figures)
    figures = {name: [t.figures[name] for t in timed if name in t.figures] or [warm_up.figures[name]] for name in names}
    return {
        "rows_per_second": _spread(turn.rows / turn.seconds for turn in timed),
        "figures": {name: statistics.median(values) for name, values in figures.items()},
        "digests": sorted({turn.digest for turn in turns} - {""}),
        "warm_up": asdict(warm_up),
        "turns": list(map(asdict, timed)),
    }


def _of_target(target: Target, contenders: Mapping[str, dict]) -> dict:
    peer = max(filter(contenders.get, target.peers), key=lambda name: contenders[name]["rows_per_second"]["median"])
    ours, theirs = contenders[target.ours], contenders[peer]
    ratio = ours["rows_per_second"]["median"] / theirs["rows_per_second"]["median"]
    # A peer that takes fewer turns stands with its last one for the rest.
    pairs = zip_longest(ours["turns"], theirs["turns"], fillvalue=theirs["turns"][-1])
    by_turn = _spread(a["rows"] / a["seconds"] * b["seconds"] / b["rows"] for a, b in pairs)
    return {
        "work": target.work,
        "beside": target.beside,
        "ours": target.ours,
        "peer": peer,
        "target": target.ratio,
        **by_turn,
        "median": ratio,
        "fails_below": target.least,
        "holds": None if target.ratio is None else ratio >= target.ratio,
    }


def _spread(values: Iterable[float]) -> dict[str, float]:
    values = list(values)
    return {"median": statistics.median(values), "least": min(values), "most": max(values)}
