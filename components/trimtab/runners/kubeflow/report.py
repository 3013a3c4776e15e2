"""A step's numbers and its page, as Kubeflow's run view shows them."""

import html
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from trimtab.runs.manifest import Manifest
from trimtab.runs.results import Summary
from trimtab.spec.graph import Step
from trimtab.tracking.decision import decide, threshold_sentence
from trimtab.tracking.leaderboard import best_model, ranked_rows, score_names, yardstick_metrics
from trimtab.tracking.wording import metric_name

_VERDICTS = {True: "passed", False: "rejected", None: "inconclusive"}
_SIDES, _SPLITS = ("new", "champion", "gain"), ("validation", "test")
_STYLE = (
    "body{font:14px sans-serif}table{border-collapse:collapse;margin:1em 0}"
    "td,th{border:1px solid #ccc;padding:4px 10px;text-align:left;vertical-align:top;white-space:pre-wrap}"
)


def metrics(step: Step, manifest: Manifest, summary: Summary) -> dict[str, float]:
    """Flat numbers: Kubeflow shows nothing else as a metric."""
    found: dict[str, Any] = {"seconds": manifest.seconds}
    if manifest.verdicts:
        found |= manifest.verdict.details if manifest.verdict else {}
        found["passed"] = min((verdict.passed for verdict in manifest.verdicts), key=[False, None, True].index)
    match step.name:
        case "materialize":
            found |= _prefixed("rows", summary["dataset"]["rows"])
        case "shard" if rows := summary["dataset"]["shard_rows"]:
            found |= {"shards": len(rows), "fewest_rows": min(rows), "most_rows": max(rows)}
        case "train":
            for model in manifest.result.get("models", []):
                found |= _prefixed(f"{model['name']}_validation", model.get("validation"))
        case "compare":
            for name, scores in manifest.result.get("metrics", {}).items():
                found |= _prefixed(name, scores)
        case "blend" | "publish":
            best: Mapping[str, Any] = best_model(summary) or {}
            found["threshold"] = (summary["threshold"] or {}).get("value")
            found |= _prefixed("validation", best.get("validation")) | _prefixed("test", best.get("test"))
    if step.name in ("parity", "publish"):
        found |= yardstick_metrics(summary)
    if step.always:
        found |= {name: summary["mlflow"][name] for name in ("registered_version", "promoted")}
    return numbers(found)


def numbers(found: dict[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in found.items() if isinstance(value, int | float)}


def page(step: Step, summary: Summary, link: str | None, scrub: Callable[[str], str]) -> str:
    """A check's own verdict, compare's figures, or the whole run for publish."""
    decision = decide(summary)
    made = _Page(f"{summary['name']}: {decision.headline if step.always else step.name}", scrub)
    made.say(f"Run {summary['run_id']}, as of {summary['as_of']}")
    if step.always:
        made.say(decision.behind_trees, f"{decision.registry} {decision.reason}".strip())
        made.say(*(gap.message for gap in decision.gaps), *decision.warnings)
    own = {step.name, "yardsticks"} if step.name == "parity" else {step.name}
    checks = [check for check in summary["checks"] if step.always or check["name"] in own]
    made.verdicts(checks)
    if step.always:
        columns = [(split, name) for split in _SPLITS for name in score_names(summary["models"], summary["metric"])]
        rows = (
            (row["name"], row["status"], *(_figure(row[split].get(name)) for split, name in columns))
            for row in ranked_rows(summary)
        )
        made.table(("model", "status", *(f"{split} {metric_name(name)}" for split, name in columns)), rows)
        made.say(threshold_sentence(summary), *summary["dataset"]["warnings"])
        if link:
            made.parts.append(f'<p>In MLflow: <a href="{made.text(link)}" target="_blank">{made.text(link)}</a></p>')
    elif step.name == "compare" and (comparison := summary["comparison"]):
        made.say(comparison["message"], *comparison["warnings"])
        scores = ((name, *(_figure(one[side]) for side in _SIDES)) for name, one in comparison["metrics"].items())
        made.table(("metric", *_SIDES), scores)
    elif not checks:
        made.say("No verdict: this check is switched off, or did not finish.")
    return made.whole()


def check_page(check: dict[str, Any], scrub: Callable[[str], str]) -> str:
    made = _Page(check["name"], scrub)
    made.verdicts([check])
    return made.whole()


class _Page:
    """Messages quote users' data, so all text is escaped."""

    def __init__(self, title: str, scrub: Callable[[str], str]) -> None:
        self._scrub = scrub
        head = f'<!doctype html>\n<meta charset="utf-8">\n<title>{self.text(title)}</title>\n<style>{_STYLE}</style>'
        self.parts = [head, f"<h1>{self.text(title)}</h1>"]

    def text(self, value: Any) -> str:
        return html.escape(self._scrub(str(value)))

    def say(self, *paragraphs: str) -> None:
        self.parts += [f"<p>{self.text(paragraph)}</p>" for paragraph in paragraphs if paragraph]

    def table(self, heads: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        if body := "".join("<tr>" + "".join(f"<td>{self.text(cell)}</td>" for cell in row) + "</tr>\n" for row in rows):
            self.parts.append("<table><tr>" + "".join(f"<th>{head}</th>" for head in heads) + f"</tr>\n{body}</table>")

    def verdicts(self, checks: Iterable[Mapping[str, Any]]) -> None:
        self.table(("check", "verdict", "why"), ((c["name"], _VERDICTS[c["passed"]], c["message"]) for c in checks))

    def whole(self) -> str:
        return "\n".join(self.parts) + "\n"


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.4g}"


def _prefixed(prefix: str, values: dict[str, Any] | None) -> dict[str, Any]:
    return {f"{prefix}_{name}": value for name, value in (values or {}).items()}
