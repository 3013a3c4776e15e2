"""A step's numbers and its page, as Kubeflow's run view shows them."""

import html
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from trimtab.spec.graph import Step
from trimtab.store.manifest import Manifest
from trimtab.store.summary import Summary

_VERDICTS = {True: "passed", False: "rejected", None: "inconclusive"}
_SIDES = ("new", "champion", "gain")
_STYLE = (
    "body{font:14px sans-serif}table{border-collapse:collapse;margin:1em 0}"
    "td,th{border:1px solid #ccc;padding:4px 10px;text-align:left;vertical-align:top;white-space:pre-wrap}"
)


def metrics(step: Step, manifest: Manifest, summary: Summary) -> dict[str, float]:
    """Flat numbers: Kubeflow shows nothing else as a metric."""
    found: dict[str, Any] = {"seconds": manifest.seconds}
    if verdict := manifest.verdict:
        found |= {**verdict.details, "passed": verdict.passed}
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
            best: dict[str, Any] = next((m for m in summary["models"] if m["name"] == summary["best"]), {})
            found |= _prefixed("validation", best.get("validation")) | _prefixed("test", best.get("test"))
    if step.always:
        found |= {name: summary["mlflow"][name] for name in ("registered_version", "promoted")}
    return numbers(found)


def numbers(found: dict[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in found.items() if isinstance(value, int | float)}


def page(step: Step, summary: Summary, link: str | None, scrub: Callable[[str], str]) -> str:
    """A check's own verdict, compare's figures, or the whole run for publish."""
    made = _Page(f"{summary['name']}: {summary['status'] if step.always else step.name}", scrub)
    made.say(f"Run {summary['run_id']}, as of {summary['as_of']}")
    checks = [check for check in summary["checks"] if step.always or check["name"] == step.name]
    made.verdicts(checks)
    if step.always:
        made.say(summary["message"] or f"Registered as {summary['mlflow']['model_uri']}")
        if promotion := summary["mlflow"].get("promotion"):
            made.say(f"{'Promoted' if summary['mlflow']['promoted'] else 'Not promoted'}. {promotion['reason']}")
        models = (
            (m["name"], "best" if m["name"] == summary["best"] else m["status"], *map(_scores, _splits(m)))
            for m in summary["models"]
        )
        made.table(("model", "status", "validation", "test"), models)
        if link:
            made.parts.append(f'<p>In MLflow: <a href="{made.text(link)}" target="_blank">{made.text(link)}</a></p>')
    elif step.name == "compare" and (comparison := summary["comparison"]):
        for sentence in (comparison["message"], *comparison["warnings"]):
            made.say(sentence)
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

    def say(self, sentence: str) -> None:
        self.parts.append(f"<p>{self.text(sentence)}</p>")

    def table(self, heads: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        if body := "".join("<tr>" + "".join(f"<td>{self.text(cell)}</td>" for cell in row) + "</tr>\n" for row in rows):
            self.parts.append("<table><tr>" + "".join(f"<th>{head}</th>" for head in heads) + f"</tr>\n{body}</table>")

    def verdicts(self, checks: Iterable[dict[str, Any]]) -> None:
        self.table(("check", "verdict", "why"), ((c["name"], _VERDICTS[c["passed"]], c["message"]) for c in checks))

    def whole(self) -> str:
        return "\n".join(self.parts) + "\n"


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.4g}"


def _prefixed(prefix: str, values: dict[str, Any] | None) -> dict[str, Any]:
    return {f"{prefix}_{name}": value for name, value in (values or {}).items()}


def _splits(model: dict[str, Any]) -> list[dict[str, float | None]]:
    return [model.get(split) or {} for split in ("validation", "test")]


def _scores(scores: dict[str, float | None]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in scores.items() if value is not None)
