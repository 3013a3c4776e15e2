"""Lets a check of one label run once for each of several, and makes one verdict of theirs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trimtab.runs.context import StepContext
from trimtab.runs.results import Blended, Verdict, result_of
from trimtab.serving import Encoding
from trimtab.spec.pipeline import Pipeline


@dataclass(frozen=True)
class LabelContext(StepContext):
    """The run as if it had only this label."""

    view: Encoding

    @property
    def pipeline(self) -> Pipeline:
        return next(one for one in self.run.pipeline.by_label if one.label == self.view.label.name)

    @property
    def blended(self) -> Blended:
        blended = result_of(self.before, "blend")
        blended["threshold"] = blended["labels"][self.view.label.name]["threshold"]
        return blended

    def encoding(self) -> Encoding:
        return self.view


def label_contexts(context: StepContext) -> dict[str, StepContext]:
    """By the label's name. Empty for a run with `label`."""
    encoding = context.encoding()
    return {view.label.name: LabelContext(**vars(context), view=view) for view in encoding.views if encoding.heads}


def about_each(texts: Mapping[str, str]) -> list[str]:
    """Each text after its label's name. One that is the same for two labels and more is said once, of them all."""
    if len(texts) > 1 and len(set(texts.values())) == 1:
        return [*texts.values()][:1]
    return [f"Label '{name}': {text}" for name, text in texts.items()]


def lines_about_each(lines: Mapping[str, list[str]]) -> list[str]:
    """As `about_each`, for any number of lines a label."""
    shared = [line for line in next(iter(lines.values())) if all(line in own for own in lines.values())]
    own = (about_each({name: line}) for name, found in lines.items() for line in found if line not in shared)
    return [*shared, *(text for [text] in own)]


def one_verdict(verdicts: Mapping[str, Verdict]) -> Verdict:
    """It is the worst label's, and that label comes first. `details["labels"]` has every label's own verdict."""

    def urgency(name: str) -> tuple[int, bool, float]:
        passed, details = verdicts[name].passed, verdicts[name].details
        return [False, None, True].index(passed), not details.get("behind_trees"), details.get("share") or 0.0

    ordered = {name: verdicts[name] for name in sorted(verdicts, key=urgency)}
    label, worst = next(iter(ordered.items()))
    own = {name: one.model_dump(exclude={"name": True, "details": {"curves"}}) for name, one in verdicts.items()}
    details: dict[str, Any] = {**worst.details, "label": label, "labels": own}
    for key in details.keys() & {"behind_trees", "lacks_trees"}:
        details[key] = any(one.details[key] for one in ordered.values())
    if "warnings" in details:
        details["warnings"] = lines_about_each({name: one.details["warnings"] for name, one in ordered.items()})
    if "shortfalls" in details:
        each = ((name, found) for name, one in ordered.items() for found in one.details["shortfalls"])
        details["shortfalls"] = [found | {"part": f"{name}: {found['part']}"} for name, found in each]
    message = "\n".join(about_each({name: one.message for name, one in ordered.items()}))
    return Verdict(name=worst.name, passed=worst.passed, message=message, details=details)
