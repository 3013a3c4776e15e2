"""The verdict on a model beside its yardsticks.

It fails if the model is measurably worse than the constant or the baseline, or has twice its loss, on all held-out rows
or on the test rows alone; or for any other finding of `causes.py`. It is inconclusive if the model does not measurably
beat both, is behind one on the test rows, or misses the threshold's aim there. Rows where the baseline is null are left
out of its comparison.

The trees do clearly better if the gap is measurable, at least 1% of the constant's loss, and over 10% of the trees'
loss or 25% of their gain over the constant. They also do if they find a class measurably better, with a recall that is
higher by 0.2.
"""

from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from trimtab.metrics.gains import compared, measured
from trimtab.metrics.scores import Scoring
from trimtab.parity.causes import Finding
from trimtab.parity.shortfalls import Sides, class_shortfalls
from trimtab.runs.by_label import label_contexts, one_verdict
from trimtab.runs.context import StepContext
from trimtab.runs.results import Verdict, Yardstick
from trimtab.serving.encoder import is_higher_better
from trimtab.serving.model import ServedModel
from trimtab.store.json_values import storable
from trimtab.yardsticks import causes
from trimtab.yardsticks.bench import Bench, Entrant
from trimtab.yardsticks.cautions import cautions, missed_aim
from trimtab.yardsticks.reliance import Shuffling, used_and_unused
from trimtab.yardsticks.trees import table_features

_CONFIDENCE, _FAR_WORSE = 0.95, 2.0
_BEHIND_OF_OWN, _BEHIND_OF_GAIN, _BEHIND_FLOOR, _BEHIND_RECALL = 0.1, 0.25, 0.01, 0.2


def judge(context: StepContext, model: ServedModel) -> tuple[list[Yardstick], Verdict]:
    """Returns the summary's `yardsticks`, and the check."""
    if not (contexts := label_contexts(context)):
        return _judge_label(context, model)
    judged = {name: _judge_label(one, model) for name, one in contexts.items()}
    listed = _together(Scoring(context.encoding()), {name: yardsticks for name, (yardsticks, _) in judged.items()})
    return storable(listed), one_verdict({name: verdict for name, (_, verdict) in judged.items()})


def _together(scoring: Scoring, of_labels: dict[str, list[Yardstick]]) -> list[dict[str, Any]]:
    """One entry for each kind of yardstick. It has the sum over the labels only if every label has one of its kind."""
    listed = []
    for name in ("constant", "baseline", "trees"):
        found: dict[str, Any] = {label: one for label, own in of_labels.items() for one in own if one["name"] == name}
        entry: dict[str, Any] = {"name": name}
        entry["description"] = "; ".join(f"{label}: {one['description']}" for label, one in found.items())
        for split in ("validation", "test"):
            entry[split] = {f"{label}_{k}": v for label, one in found.items() for k, v in one[split].items()}
            if len(found) == len(of_labels) and all(one[split] for one in found.values()):
                each = [{k: np.nan if v is None else v for k, v in one[split].items()} for one in found.values()]
                entry[split] = scoring.together(each)
        listed += [entry] if found else []
    return listed


def _judge_label(context: StepContext, model: ServedModel) -> tuple[list[Yardstick], Verdict]:
    bench = Bench(context, model)
    own, constant, baseline, trees = bench.own(), bench.constant(), bench.baseline(), bench.boosted_trees()
    standings = [_Standing.of(bench, own, other) for other in (constant, baseline) if other]
    lost = next((standing for standing in standings if standing.passed is False), None)
    finding = causes.not_finite(own) or causes.misfit_loss(bench)
    if lost and not finding:
        explain = causes.behind_the_constant if lost.other is constant else causes.behind_the_baseline
        finding = explain(bench, own, lost.other)
    finding = finding or causes.useless_output(bench, own, constant) or causes.unreached_aim(bench)
    doubts = [standing.sentence for standing in standings if standing.passed is None] + missed_aim(bench, own)
    behind = _behind(bench, own, constant, trees) if trees else ""
    unused, about_columns = _columns(bench) if behind else ([], "")
    if finding:
        sentences = [lost.sentence if lost else "", str(finding), behind, about_columns]
    elif doubts:
        sentences = ["Inconclusive:", *doubts, behind, about_columns]
    else:
        level = f"Gradient-boosted trees reach {_Standing.of(bench, own, trees).theirs:.4g}." if trees else ""
        sentences = [behind, about_columns, *(standing.sentence for standing in standings), level * (not behind)]
    details: dict[str, Any] = asdict(finding) if finding else dict.fromkeys(field.name for field in fields(Finding))
    details |= {"behind_trees": bool(behind), "unused_columns": unused, "rows": len(bench.split)}
    details["lacks_trees"] = bool(bench.encoding.flat_features) and not trees
    details["warnings"] = [] if finding else cautions(bench, own, [one.other for one in standings])
    passed, message = False if finding else None if doubts else True, " ".join(filter(None, sentences))
    listed = [
        {"name": one.name, "description": one.description, "validation": {}, "test": {}, **one.scores}
        for one in filter(None, (constant, baseline, trees))
    ]
    return storable(listed), Verdict(name="yardsticks", passed=passed, message=message, details=details)


@dataclass(frozen=True)
class _Standing:
    other: Entrant
    passed: bool | None
    sentence: str
    theirs: float = np.nan

    @classmethod
    def of(cls, bench: Bench, own: Entrant, other: Entrant) -> "_Standing":
        """The validation rows chose the model, so the test rows alone must not contradict them."""
        metric, title = bench.scoring.deciding, other.title
        is_known = np.isfinite(np.asarray(other.scored.losses))
        parts = {"held-out": is_known, "test": is_known & (bench.split == "test")}
        pairs = {
            n: [e.scored.take(np.flatnonzero(rows)) for e in (own, other)] for n, rows in parts.items() if rows.any()
        }
        found = {
            n: one for n, (a, b) in pairs.items() if (one := compared(metric, a, b, _CONFIDENCE)) and one["interval"]
        }
        if "held-out" not in found:
            why = "have no value of the baseline" if not pairs else f"give no {metric} for both"
            return cls(other, None, f"{own.name} cannot be set against {title}: the held-out rows {why}.")

        def said(relation: str, part: str) -> str:
            figures = f"{metric} is {found[part]['new']:.4g} against {found[part]['champion']:.4g}"
            return f"{own.name} {relation} {title}: {figures} on {parts[part].sum():,} {part} rows."

        theirs = found["held-out"]["champion"]
        for part, one in found.items():
            # One wild prediction widens the interval as much as it raises the loss.
            is_far_worse = not is_higher_better(metric) and one["new"] > _FAR_WORSE * one["champion"]
            if one["interval"][1] < 0 or is_far_worse:
                return cls(other, False, said("is worse than", part), theirs)
        if found["held-out"]["interval"][0] <= 0:
            return cls(other, None, said("does not measurably beat", "held-out"), theirs)
        if "test" in found and found["test"]["gain"] < 0:
            return cls(other, None, said("does not beat", "test"), theirs)
        return cls(other, True, said("beats", "held-out"), theirs)


def _behind(bench: Bench, own: Entrant, constant: Entrant, trees: Entrant) -> str:
    """A sentence if the trees do clearly better, by the deciding metric or in a class that the model misses."""
    metric = bench.scoring.deciding
    found, plain = compared(metric, own.scored, trees.scored, _CONFIDENCE), measured(metric, constant.scored)
    if found and plain and found["interval"] and found["interval"][1] < 0:
        theirs, flat = (1 - v if is_higher_better(metric) else v for v in (found["champion"], plain.value))
        margin = max(min(_BEHIND_OF_OWN * theirs, _BEHIND_OF_GAIN * (flat - theirs)), _BEHIND_FLOOR * flat)
        if -found["gain"] > margin:
            figures = f"{metric} is {found['champion']:.4g} against {found['new']:.4g}"
            return f"Gradient-boosted trees do clearly better than {own.name}: {figures}."
    if bench.encoding.is_classification:
        for one in class_shortfalls(Sides(constant.scored, [own.scored], [trees.scored]), bench.encoding):
            if one.passed is False and one.recalls and one.recalls[1] - one.recalls[0] > _BEHIND_RECALL:
                figures = f"recall is {one.recalls[1]:.2f} against {one.recalls[0]:.2f}"
                return f"Gradient-boosted trees do clearly better than {own.name} in {one.part}: {figures}."
    return ""


def _columns(bench: Bench) -> tuple[list[str], str]:
    assert bench.trees
    shuffling, names = Shuffling(bench), [feature.name for feature in table_features(bench.encoding)]
    used, unused = used_and_unused(shuffling.loss_of(bench.trees[0]), shuffling.own_loss, names)
    if unused:
        return unused, f"The trees use {_listed(unused)}, and the model hardly does. Check how each is encoded."
    if used:
        is_tabular = bench.model.network.recipe.build == "tabular"
        remedy = (
            "more epochs or rows, or fewer columns" if is_tabular else "more epochs, a larger model, or build: tabular"
        )
        return [], f"Both rely most on {_listed(used[:3])}. Try {remedy}."
    return [], ""


def _listed(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)
