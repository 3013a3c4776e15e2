"""A step's numbers and its page, as Kubeflow's run view shows them."""

import html
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from trimtab.spec.graph import Step
from trimtab.store.manifest import Manifest
from trimtab.store.summary import Summary

_VERDICTS = {True: "passed", False: "rejected", None: "inconclusive"}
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
        case "blend" | "publish":
            best: dict[str, Any] = next((m for m in summary["models"] if m["name"] == summary["best"]), {})
            found |= _prefixed("validation", best.get("validation")) | _prefixed("test", best.get("test"))
    if step.always:
        found |= {name: summary["mlflow"][name] for name in ("registered_version", "promoted")}
    return {name: float(value) for name, value in found.items() if isinstance(value, int | float)}


def page(step: Step, summary: Summary, link: str | None, scrub: Callable[[str], str]) -> str:
    """A check's own verdict, or the whole run for publish. Messages quote users' data, so all text is escaped."""

    def text(value: Any) -> str:
        return html.escape(scrub(str(value)))

    def table(heads: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
        body = "".join("<tr>" + "".join(f"<td>{text(cell)}</td>" for cell in row) + "</tr>\n" for row in rows)
        return body and "<table><tr>" + "".join(f"<th>{head}</th>" for head in heads) + f"</tr>\n{body}</table>"

    checks = [check for check in summary["checks"] if step.always or check["name"] == step.name]
    title = text(f"{summary['name']}: {summary['status'] if step.always else step.name}")
    parts = [
        f'<!doctype html>\n<meta charset="utf-8">\n<title>{title}</title>\n<style>{_STYLE}</style>\n<h1>{title}</h1>',
        f"<p>Run {text(summary['run_id'])}, as of {text(summary['as_of'])}</p>",
        table(("check", "verdict", "why"), ((c["name"], _VERDICTS[c["passed"]], c["message"]) for c in checks)),
    ]
    if step.always:
        models = (
            (m["name"], "best" if m["name"] == summary["best"] else m["status"], *map(_scores, _splits(m)))
            for m in summary["models"]
        )
        parts += [
            f"<p>{text(summary['message'] or 'Registered as ' + summary['mlflow']['model_uri'])}</p>",
            table(("model", "status", "validation", "test"), models),
            f'<p>In MLflow: <a href="{text(link)}" target="_blank">{text(link)}</a></p>' if link else "",
        ]
    elif not checks:
        parts.append("<p>No verdict: this check is switched off, or did not finish.</p>")
    return "\n".join(filter(None, parts)) + "\n"


def _prefixed(prefix: str, values: dict[str, Any] | None) -> dict[str, Any]:
    return {f"{prefix}_{name}": value for name, value in (values or {}).items()}


def _splits(model: dict[str, Any]) -> list[dict[str, float | None]]:
    return [model.get(split) or {} for split in ("validation", "test")]


def _scores(scores: dict[str, float | None]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in scores.items() if value is not None)
