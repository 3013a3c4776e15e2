"""The results as Markdown tables, and as a chart."""

from collections.abc import Mapping, Sequence
from pathlib import Path

_HOLDS, _SHORT, _NO_TARGET = "#2a7f62", "#d08a1d", "#8a949e"


def contenders_table(race: dict) -> str:
    names = list(dict.fromkeys(name for contender in race["contenders"].values() for name in contender["figures"]))
    rows = [
        [
            name,
            "{median:,.0f} ({least:,.0f} to {most:,.0f})".format(**contender["rows_per_second"]),
            *(_figure(contender["figures"][key]) if key in contender["figures"] else "" for key in names),
        ]
        for name, contender in race["contenders"].items()
    ]
    rows += [[name, "missed its deadline", *[""] * len(names)] for name in race["late"]]
    return _table(["", "rows a second: median (range)", *(name.replace("_", " ") for name in names)], rows)


def targets_table(races: Mapping[str, dict]) -> str:
    rows = [
        [
            row["work"],
            row["beside"],
            "" if row["target"] is None else f"{row['target']:.3g}",
            f"{_figure(row['median'])} ({_figure(row['least'])} to {_figure(row['most'])})",
            _verdict(race, row),
        ]
        for race in races.values()
        for row in race["targets"]
    ]
    for race in races.values():
        late = f"LATE: {', '.join(race.get('late', ()))}"
        rows += [[row["work"], row["beside"], "", "", late] for row in race.get("unmeasured", ())]
    return _table(["work", "beside", "target", "measured (range by turn)", ""], rows)


def draw(races: Mapping[str, dict], file: Path) -> None:
    """A bar for each ratio, on a log scale from 1, with its range and its target."""
    from matplotlib.figure import Figure

    rows = [row for race in races.values() if race["same_rows"] for row in race["targets"]]
    if not rows:
        file.unlink(missing_ok=True)
        return
    figure = Figure(figsize=(10, 1.2 + 0.46 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(rows):
        colour = {True: _HOLDS, False: _SHORT, None: _NO_TARGET}[row["holds"]]
        axes.barh(place, row["median"] - 1, 0.6, left=1, color=colour)
        axes.plot([row["least"], row["most"]], [place, place], color="#222", linewidth=0.8)
        if row["target"]:
            axes.plot([row["target"]] * 2, [place - 0.42, place + 0.42], color="#222", linewidth=2)
        end = max(1, row["most"], row["median"], row["target"] or 0)
        axes.text(end * 1.08, place, _figure(row["median"]), va="center", fontweight="bold")
    labels = [f"{row['work']}\nbeside {row['beside']}".replace("`", "") for row in rows]
    axes.set_yticks(range(len(rows)), labels, fontsize=9)
    axes.set_xscale("log")
    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ends = [1, *(row[key] for row in rows for key in ("least", "most", "target") if row[key])]
    axes.set(xlim=(min(ends) / 1.2, max(ends) * 1.8), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel(
        "Trimtab's speed as a multiple of the other's\nThick mark: the target. Thin line: the range by turn."
    )
    axes.minorticks_off()
    axes.axvline(1, color=_NO_TARGET, linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    figure.savefig(file, dpi=130, metadata={"Software": None})


def _verdict(race: dict, row: dict) -> str:
    if not race["same_rows"]:
        return "VOID: other rows"
    return {True: "met", False: "MISSED" if row["median"] < row["fails_below"] else "short", None: ""}[row["holds"]]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
