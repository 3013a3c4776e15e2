"""Makes one comparison of those for each of several labels. docs/labels.md gives the rule."""

from collections.abc import Mapping

from trimtab.runs.by_label import about_each, lines_about_each
from trimtab.runs.results import Comparison

_URGENCY = ("not_compared", "incomparable", "first", "better", "not_better")


def one_comparison(of_labels: Mapping[str, Comparison]) -> Comparison:
    """It is that of the label which decides, with all labels' metrics and words. `labels` has each one's own."""

    def urgency(name: str) -> tuple[bool, int]:
        return not _stands_in_the_way(of_labels[name]), _URGENCY.index(of_labels[name]["outcome"])

    ordered = {name: of_labels[name] for name in sorted(of_labels, key=urgency)}
    label, deciding = next(iter(ordered.items()))
    return {
        **deciding,
        "message": " ".join(about_each({name: one["message"] for name, one in ordered.items()})),
        "metric": f"{label}_{deciding['metric']}",
        "metrics": {f"{name}_{key}": found for name, one in of_labels.items() for key, found in one["metrics"].items()},
        "slices": [
            found | {"metric": f"{name}_{found['metric']}"} for name, one in ordered.items() for found in one["slices"]
        ],
        "leaks": [found | {"label": name} for name, one in ordered.items() for found in one["leaks"]],
        "notes": lines_about_each({name: one["notes"] for name, one in ordered.items()}),
        "warnings": lines_about_each({name: one["warnings"] for name, one in ordered.items()}),
        "labels": dict(of_labels),
    }


def _stands_in_the_way(one: Comparison) -> bool:
    """Whether this label keeps the model from the alias, whatever the others gain."""
    if one["outcome"] != "not_better":
        return False
    found = one["metrics"].get(one["metric"]) or {}
    # A `min_gain` below 0 is the most that a label may lose.
    return one["min_gain"] < 0 or not found.get("interval") or (found["interval"][1] < 0 and found["gain"] < 0)
