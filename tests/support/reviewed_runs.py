"""A copy of a finished run, with manifests edited to be any run that the review must show."""

import json
import shutil
from html.parser import HTMLParser

import numpy as np

from trimtab.runs.results import Manifest
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import current_manifests, summarise
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.spec.graph import step_named
from trimtab.tracking import registry
from trimtab.tracking.lineage import trace
from trimtab.tracking.publishing import publish
from trimtab.tracking.report import page
from trimtab.training.blend.assessment import Assessment

HOSTILE = [
    '</text></svg><img src="x" onerror="document.title=1">',
    "**b** _i_ `c` [l](http://127.0.0.1/) ~~s~~ :smile: www.a.test @me &amp; \\ | # {{ 7 * 7 }}",
    '"><script>document.title=1</script>',
]


BEHIND_TREES = (
    "Trees reach a PR-AUC of 0.93, against 0.90. They use 'customer_lifetime_value', and the network does not."
)
ROW_ORDER = {
    "cause": "row_order",
    "evidence": "As one shard, the rows reach 12% in their order, and 99% once shuffled. " * 5,
    "remedy": "Set materialize.shuffle and train.shuffle to true.",
}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)
        self.ids = {value for name, value in self.attributes if name == "id"}

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def classes(names, counts=None, weight=None, class_weights=()):
    label = column_of("y", "class", "text", values=list(names), stored_as="int32")
    return Encoding([], label, list(counts or [1] * len(label.values)), weight, list(class_weights))


def assessed(encoding, predicted, **stored):
    assessment = Assessment(encoding, "test")
    for start in range(0, len(predicted), 257):
        part = slice(start, start + 257)
        assessment.add(predicted[part], {name: values[part] for name, values in stored.items()})
    return json.loads(json.dumps(assessment.result(), allow_nan=False))


def guesses(rows, count, seed=0):
    """Probabilities, and labels that are drawn from them."""
    random = np.random.default_rng(seed)
    predicted = random.dirichlet(np.full(count, 0.5), rows)
    return predicted, (predicted.cumsum(axis=1) < random.random((rows, 1))).sum(axis=1).astype(np.int32)


def folder_of(run, step):
    return run.folder(step, run.current(step).attempt)


def edit(run, step, change):
    file = folder_of(run, step) / "manifest.json"
    change(manifest := file.read_json())
    file.write_json(manifest)


def summary_of(run):
    return summarise(run, current_manifests(run, with_publish=False))


def drawn(run, **changes):
    manifests = current_manifests(run, with_publish=False)
    found = Page(page.render(run, manifests, summary_of(run) | changes, trace(run, manifests)))
    assert "could not be drawn" not in found.text
    return found


def published(run, register=lambda recorder, summary: {}):
    """The summary's `mlflow` entry, and the report."""
    output = run.location / "publish" / "0002-000000"
    result = publish(run, current_manifests(run, with_publish=False), output, register)
    return result, (output / "report.html").read_bytes().decode() if (output / "report.html").exists() else None


def hostile_run(run):
    """Rejected, with `HOSTILE` as its classes, in its messages and as a param."""
    said = " ".join(HOSTILE)
    predicted, labels = guesses(500, 3)
    found = assessed(classes(HOSTILE), predicted, y=labels) | {"label": HOSTILE[2]}
    (folder_of(run, "blend") / "assessment.json").write_json(found)
    edit(run, "materialize", lambda manifest: manifest["result"]["filled"].update({HOSTILE[0]: 3}))
    edit(run, "shard", lambda manifest: manifest["result"]["label_mix"].update(groups=HOSTILE[::2]))
    warnings = [{"kind": "dead_relu", "message": HOSTILE[0]}]
    extras = {"message": said, "params": {HOSTILE[2]: HOSTILE[0]}, "warnings": warnings}
    edit(run, "blend", lambda manifest: manifest["result"]["models"][1].update(extras))
    verdict = {"name": "scan-model", "passed": False, "message": said}
    edit(run, "scan-model", lambda manifest: manifest.update(exit_status=3, message=said, verdict=verdict))
    return run


def scores(pr_auc, log_loss):
    others = {"accuracy": 0.85, "auc": 0.9, "f1": 0.8, "precision": 0.9, "recall": 0.72}
    return {"log_loss": log_loss, "pr_auc": pr_auc, **others}


def judged(run, trees=0.88, **verdict):
    """Adds a threshold and a third model. PR-AUC decides, and ranks the models otherwise than log loss would."""

    def blend(manifest):
        result, aim = manifest["result"], {"aim": "a precision of 0.9", "precision": 0.9, "recall": 0.72}
        for model, own in zip(result["models"], (scores(0.85, 0.30), scores(0.90, 0.35)), strict=True):
            model.update(validation=own, test={name: value + 0.01 for name, value in own.items()})
            for entry in model["history"]:
                entry["validation"]["pr_auc"] = own["pr_auc"] - 0.02 * abs(entry["epoch"] - 4)
        result["models"].append({**result["models"][0], "name": "gated-residual", "validation": scores(0.87, 0.4)})
        result.update(metric="pr_auc", epochs=4, threshold={"class": "yes", "value": 0.62, "reached": True, **aim})

    yardsticks = [
        {"name": name, "description": f"what {name} predicts", "validation": own, "test": own}
        for name, own in (("constant", scores(0.5, 0.69)), ("trees", scores(trees, 0.33)))
    ]
    check = {"name": "yardsticks", "passed": True, "message": "It beats the constant.", "details": {}, **verdict}
    edit(run, "train", lambda manifest: manifest["result"].update(epochs={"small-1": 6, "small-2": 4}))
    edit(run, "blend", blend)
    edit(run, "parity", lambda manifest: manifest.update(other_verdicts=[check]))
    edit(run, "parity", lambda manifest: manifest["result"].update(yardsticks=yardsticks))
    return run


def compared(run, outcome, version):
    gain = {"new": 0.91, "champion": 0.88, "gain": 0.03, "interval": [0.01, 0.05]}
    loss = {"new": 0.8, "champion": 0.9, "gain": -0.1, "interval": [-0.19, -0.01]}
    slices = [
        {"column": "subscription_channel", "value": value, "rows": 40, "metric": "pr_auc", **found, "worse": False}
        for value, found in (("telephone_marketing", gain), ("partner_referral", loss))
    ]
    result = {
        **{"outcome": outcome, "message": f"Against version {version} it is {outcome.replace('_', ' ')}."},
        **{"champion_version": version, "alias": "champion", "split": "test", "rows": 80, "confidence": 0.95},
        **{"metric": "pr_auc", "metrics": {"pr_auc": gain, "log_loss": loss}, "slices": slices},
        "drift": [{"column": "customer_lifetime_value", "measure": "psi", "value": 0.04, "drifted": False}],
        **{"notes": [], "warnings": []},
    }
    record(run, "compare", result)
    return run


def record(run, name, result, attempt=None):
    step = step_named(name)
    ended = {"seconds": 1, "exit_status": 0, "result": result, "fingerprint": run.fingerprint(step)}
    run.record_attempt(Manifest(step=name, attempt=attempt or run.new_attempt(step), **ended))


def rejected(run):
    said = f"small-2 reaches 12% of the gain. The cause is the row order. {ROW_ORDER['evidence']} {ROW_ORDER['remedy']}"
    short = {"part": "class 'chargeback_fraud'", "measure": "recall", "streamed": 0.05, "in_memory": 0.65, "rows": 41}

    def parity(manifest):
        manifest.update(exit_status=3, message=said)
        manifest["verdict"].update(passed=False, message=said)
        manifest["verdict"]["details"].update(ROW_ORDER, share=0.12, shortfalls=[{**short, "passed": False}])

    edit(run, "parity", parity)
    return run


def registered(run):
    """Publishes with the real registry, and returns the summary."""

    def register(recorder, summary):
        return registry.register(recorder, summary, run, folder_of(run, "blend") / "model")

    output = run.folder("publish", attempt := run.new_attempt(step_named("publish")))
    record(run, "publish", publish(run, current_manifests(run, with_publish=False), output, register), attempt)
    return summarise(run, current_manifests(run))


def week_of_runs(first):
    """The summaries of five runs in one store, by run id. Friday's model takes the alias from Monday's."""
    edit(judged(first), "compare", lambda manifest: manifest["result"].update(slices=[]))
    predicted, labels = guesses(500, 2)
    found = assessed(classes(["legitimate_purchase", "chargeback_fraud"]), predicted, y=labels)
    (folder_of(first, "blend") / "assessment.json").write_json(found)

    def run(run_id):
        shutil.copytree(first.location.path, (place := first.location.parent / run_id).path)
        (place / "run.json").write_json({**first.record.model_dump(mode="json"), "run_id": run_id, "uid": run_id})
        return RunFolder.open(first.pipeline, first.store, run_id)

    edit(
        crashed := run("thursday"),
        "parity",
        lambda m: m.update(exit_status=1, message="it broke", verdict=None, other_verdicts=[], result={}),
    )
    runs = [run("monday"), compared(run("tuesday"), "not_better", 1), rejected(run("wednesday")), crashed]
    return {one.record.run_id: registered(one) for one in [*runs, compared(run("friday"), "better", 1)]}
