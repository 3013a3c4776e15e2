"""Puts the report together, a section at a time, so that a fault in one leaves the others."""

import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jinja2
from markupsafe import Markup

from trimtab.errors import describe
from trimtab.runs.results import Manifests, Summary
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import current_manifests, summarise
from trimtab.spec.secrets import Scrubber
from trimtab.store.location import Location
from trimtab.tracking import headline, wording
from trimtab.tracking.lineage import Lineage, trace
from trimtab.tracking.report import ASSESSMENT_FILE, learning, predictions
from trimtab.tracking.report.learning import timing


def write_report(
    file: Location, run: RunFolder, manifests: Manifests, summary: Summary, lineage: Lineage
) -> str | None:
    """Returns the page, or None where it could not be made: that must not cost the run its model."""
    try:
        page = render(run, manifests, summary, lineage)
        file.write_bytes(page.encode())
    except Exception:
        traceback.print_exc()
        return None
    return page


def stored_report(run: RunFolder) -> bytes:
    """The report that publish wrote. It is drawn anew if there is none, or if a step has run since."""
    run = replace(run, is_as_stored=True)
    manifests = current_manifests(run)
    summary = summarise(run, manifests)
    if summary["report"] and max(manifests.values(), key=run.started_at).step == "publish":
        return Location(summary["report"]).read_bytes()
    return render(run, manifests, summary, trace(run, manifests)).encode()


def render(run: RunFolder, manifests: Manifests, summary: Summary, lineage: Lineage) -> str:
    templates, facts = _templates(Scrubber(run.pipeline.model_dump())), _Facts(run, manifests, summary)
    common = {"summary": summary, "lineage": lineage, "decision": headline.decide(summary)}
    sections: dict[str, Callable[[], dict[str, Any]]] = {
        "verdict": facts.verdict,
        "leaderboard": partial(learning.leaderboard, summary),
        "curves": facts.curves,
        "shards": facts.shards,
        "predictions": facts.predictions,
        "comparison": lambda: {"comparison": summary.get("comparison")},
        "time": partial(timing, manifests, summary),
        "lineage": dict,
    }
    parts = []
    for name, values in sections.items():
        try:
            parts.append(templates.get_template(f"{name}.html").render(**common, **values()))
        except Exception as error:
            traceback.print_exc()
            parts.append(templates.get_template("fault.html").render(**common, name=name, error=describe(error)))
    return templates.get_template("page.html").render(**common, sections=map(Markup, parts))


@dataclass(frozen=True)
class _Facts:
    run: RunFolder
    manifests: Manifests
    summary: Summary

    def verdict(self) -> dict[str, Any]:
        return {
            "checks": headline.checks_by_urgency(self.summary),
            "scores": headline.best_scores(self.summary),
            "threshold": headline.threshold_sentence(self.summary),
            "parity": self._parity,
        }

    def curves(self) -> dict[str, Any]:
        plots = learning.curve_plots(self.summary, self._result("blend"), self._result("train").get("epochs", {}))
        is_known = "parity" in self.manifests and self.run.has_settings_of(self.manifests["parity"])
        needed = self.run.pipeline.parity.min_share if is_known else None
        return {"plots": plots, "parity": self._parity, "needed": needed}

    def shards(self) -> dict[str, Any]:
        return {"balance": learning.shard_balance(shard) if (shard := self._result("shard")) else None}

    def predictions(self) -> dict[str, Any]:
        found = None
        if self._result("blend"):
            found = (self.run.folder("blend", self.manifests["blend"].attempt) / ASSESSMENT_FILE).read_json()
        return {"labels": list(map(predictions.of_label, found.get("labels", [found]) if found else []))}

    @property
    def _parity(self) -> dict[str, Any]:
        return headline.check_details(self.summary, "parity")

    def _result(self, step_name: str) -> dict[str, Any]:
        return self.manifests[step_name].result if step_name in self.manifests else {}


def _templates(scrub: Scrubber) -> jinja2.Environment:
    """Every value is escaped, since any may hold a column's name, a label or an error's text."""

    def as_text(value: Any) -> Any:
        return wording.visible(scrub(value)) if isinstance(value, str) and not isinstance(value, Markup) else value

    def short(text: str, length: int) -> str:
        return wording.shortened(scrub(text), length)  # In this order, or the start of a secret would be left.

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"VERDICTS": headline.VERDICTS, "explanation": headline.explanation}
    templates.filters |= {"number": wording.number, "duration": wording.duration, "metric": wording.metric_name}
    templates.filters |= {"short": short, "count": "{:,.0f}".format, "percent": "{:.1%}".format, "reach": _reach}
    return templates


def _reach(compared: Iterable[Mapping[str, Any]]) -> float:
    """How far from zero the gains and their intervals go."""
    return max(
        (abs(value or 0.0) for one in compared for value in [one["gain"], *(one["interval"] or [])]), default=0.0
    )
