"""What a comparison's figures come to, in words."""

from collections.abc import Sequence

from trimtab.runs.results import Comparison

_MOST_NAMED = 3
_MEASURES = {
    "psi": "stability index {:.2f}",
    "mean_shift": "mean moved by {:+.1f} standard deviations",
    "unknown_share": "{:.0%} new values",
}


def conclusion(result: Comparison, problem: str) -> tuple[str, str]:
    """The outcome and its sentence. `problem` says why the current model has no scores, if it has none."""
    version, metric = result["champion_version"], result["metric"]
    if version is None:
        return "first", f"No model is at the alias '{result['alias']}', so there is nothing to compare with."
    found = result["metrics"].get(metric) or {}
    if not problem and not found.get("interval"):
        others = [name for name, entry in result["metrics"].items() if entry["interval"]]
        problem = f"its predictions for these {result['rows']:,} rows give no {metric}"
        problem += f". Set promote.metric: {others[0]}" if others else ""
    if problem:
        return "incomparable", f"Version {version} cannot be compared with the new model: {problem}."
    (low, high), least = found["interval"], result["min_gain"]
    is_better = low > least
    if is_better:
        verdict = "Better than" if low > 0 else "Good enough beside"
    else:
        verdict = (
            "Worse than" if high < 0 and found["gain"] else "Not enough better than" if low > 0 else "No better than"
        )
    interval = f" ({result['confidence']:.0%} interval {low:.3g} to {high:.3g})" if result["confidence"] else ""
    needed = f" promote.min_gain is {least:g}." if least else ""
    return "better" if is_better else "not_better", (
        f"{verdict} version {version}: {metric} is {found['new']:.4g} against {found['champion']:.4g} on "
        f"{result['rows']:,} {result['split']} rows, a gain of {found['gain']:.3g}{interval}.{needed}"
    )


def warnings(result: Comparison) -> list[str]:
    found = []
    if leaks := [f"'{leak['column']}' ({leak['explained']:.0%})" for leak in result["leaks"]]:
        found.append(
            f"A feature alone explains nearly all of the label, and may leak it: {_listed(leaks)}. "
            "Exclude it unless it is known when the prediction is made."
        )
    if moved := [entry for entry in result["drift"] if entry["drifted"]]:
        named = [f"'{entry['column']}' ({_MEASURES[entry['measure']].format(entry['value'])})" for entry in moved]
        found.append(f"The data has drifted from that of version {result['champion_version']}: {_listed(named)}.")
    if worse := sorted((entry for entry in result["slices"] if entry["worse"]), key=lambda entry: entry["gain"]):
        named = [f"'{e['column']}' is {e['value']} ({e['new']:.3g} against {e['champion']:.3g})" for e in worse]
        found.append(f"{result['metric']} is worse than version {result['champion_version']}'s where {_listed(named)}.")
    return found


def _listed(items: Sequence[str]) -> str:
    more = f", and {len(items) - _MOST_NAMED} more" if len(items) > _MOST_NAMED else ""
    return ", ".join(items[:_MOST_NAMED]) + more
