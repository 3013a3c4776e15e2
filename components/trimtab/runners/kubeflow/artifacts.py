"""A step's typed outputs, with its numbers and its page for Kubeflow's run view; and where an input came from."""

import html
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from trimtab.errors import EXIT_PASSED, InputError
from trimtab.runners.kubeflow.interfaces import METRICS, REPORT
from trimtab.runs.results import Manifest, Summary
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import current_manifests, summarise
from trimtab.spec.graph import Product, Step
from trimtab.spec.secrets import Scrubber
from trimtab.store.location import Location
from trimtab.tracking.headline import decide, threshold_sentence
from trimtab.tracking.leaderboard import best_model, prefixed, ranked_rows, score_names, yardstick_metrics
from trimtab.tracking.server import run_link
from trimtab.tracking.wording import metric_name

Paths = dict[str, Path]
Ending = tuple[int, str, dict[str, dict[str, Any]]]
"""The exit status, its reason, and each output's metadata."""
ORIGIN_FILE = "trimtab.json"

_VERDICTS = {True: "passed", False: "rejected", None: "inconclusive"}
_SIDES, _SPLITS = ("new", "champion", "gain"), ("validation", "test")
_STYLE = (
    "body{font:14px sans-serif}table{border-collapse:collapse;margin:1em 0}"
    "td,th{border:1px solid #ccc;padding:4px 10px;text-align:left;vertical-align:top;white-space:pre-wrap}"
)


class Origin(BaseModel):
    """Lies in each product's folder, and is its metadata too."""

    format: Literal[1] = 1
    store: str
    pipeline: str
    run_id: str
    as_of: str
    step: str
    attempt: str
    uri: str
    """Where the product is in the store, or in the registry."""


def read_origin(name: str, folder: Path) -> Origin:
    try:
        return Origin.model_validate_json((folder / ORIGIN_FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        raise InputError(
            f"The input '{name}' has no readable {ORIGIN_FILE}. Connect it to the output '{name}' of a Trimtab "
            "component. To use data of your own, name it as `source` in the pipeline file."
        ) from None


def place_of(name: str, path: Path) -> str:
    """Where any task's output is. One of Trimtab's that holds no copy only says where."""
    is_named_only = path.is_dir() and [file.name for file in path.iterdir()] == [ORIGIN_FILE]
    return read_origin(name, path).uri if is_named_only else str(path)


def write_check_outputs(result: dict[str, Any], paths: Paths, scrub: Callable[[str], str]) -> Ending:
    """From what `trimtab scan` or `trimtab parity` gives."""
    (check,) = result["checks"]
    found = numbers({**check["details"], "passed": check["passed"]})
    Location.of(paths[METRICS]).write_json(found)
    Location.of(paths[REPORT]).write_bytes(check_page(check, scrub).encode(errors="replace"))
    return result["exit_status"], result["message"], {METRICS: found}


def write_outputs(run: RunFolder, step: Step, paths: dict[str, Path], copy_files: bool) -> dict[str, dict[str, Any]]:
    """Returns the outputs' metadata. A product is written only by a step that passed."""
    manifests = current_manifests(run)
    manifest, summary = manifests.get(step.name), summarise(run, manifests)
    if manifest is None:
        return {}
    metadata: dict[str, dict[str, Any]] = {METRICS: metrics(step, manifest, summary)}
    Location.of(paths[METRICS]).write_json(metadata[METRICS])
    if step.has_report:
        text = page(step, summary, run_link(summary["mlflow"]), Scrubber(run.pipeline.model_dump()))
        Location.of(paths[REPORT]).write_bytes(text.encode(errors="replace"))
    product, status = step.product, summary["exit_status"] if step.always else manifest.exit_status
    if product and status == EXIT_PASSED:
        origin = _write_product(run, manifest, summary, product, paths[product.name], copy_files)
        metadata[product.name] = origin.model_dump()
    return metadata


def _write_product(
    run: RunFolder, manifest: Manifest, summary: Summary, product: Product, folder: Path, copy_files: bool
) -> Origin:
    folder.mkdir(parents=True, exist_ok=True)
    if product.place is None:
        uri = summary["mlflow"]["model_uri"]
    else:
        source = run.folder(manifest.step, manifest.attempt) / product.place
        uri = source.uri
        if copy_files and source.info().is_file:
            (folder / source.name).write_bytes(source.read_bytes())
        elif copy_files:
            source.copy_to(Location.of(folder))
    origin = Origin(
        store=run.store.uri,
        pipeline=run.pipeline.name,
        run_id=run.record.run_id,
        as_of=summary["as_of"],
        step=manifest.step,
        attempt=manifest.attempt,
        uri=uri or "",
    )
    (folder / ORIGIN_FILE).write_bytes(origin.model_dump_json(indent=1).encode())
    return origin


def metrics(step: Step, manifest: Manifest, summary: Summary) -> dict[str, float]:
    """Flat numbers: Kubeflow shows nothing else as a metric."""
    found: dict[str, Any] = {"seconds": manifest.seconds}
    if manifest.verdicts:
        found |= manifest.verdict.details if manifest.verdict else {}
        found["passed"] = min((verdict.passed for verdict in manifest.verdicts), key=[False, None, True].index)
    match step.name:
        case "materialize":
            found |= prefixed("rows", summary["dataset"]["rows"])
        case "shard" if rows := summary["dataset"]["shard_rows"]:
            found |= {"shards": len(rows), "fewest_rows": min(rows), "most_rows": max(rows)}
        case "train":
            for model in manifest.result.get("models", []):
                found |= prefixed(f"{model['name']}_validation", model.get("validation"))
        case "compare":
            for name, scores in manifest.result.get("metrics", {}).items():
                found |= prefixed(name, scores)
        case "blend" | "publish":
            best: Mapping[str, Any] = best_model(summary) or {}
            found["threshold"] = (summary["threshold"] or {}).get("value")
            found |= prefixed("validation", best.get("validation")) | prefixed("test", best.get("test"))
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
        columns = [(split, name) for split in _SPLITS for name in score_names(summary["models"], summary)]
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
