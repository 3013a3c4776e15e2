"""The run that release 0.1.0 stored, with manifests edited to be any run that the review must show."""

import json

import numpy as np

from stored_run import copied_run
from trimtab.serving.encoder import Column, Encoding
from trimtab.store.summary import current_manifests
from trimtab.tracking.publishing import publish
from trimtab.training.assessment import Assessment

HOSTILE = [
    '</text></svg><img src="x" onerror="document.title=1">',
    "**b** _i_ `c` [l](http://127.0.0.1/) ~~s~~ :smile: www.a.test @me &amp; \\ | # {{ 7 * 7 }}",
    '"><script>document.title=1</script>',
]


def classes(names, counts=None, weight=None, class_weights=()):
    label = Column("y", "class", "text", values=list(names), stored_as="int32")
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


def published(run, register=lambda recorder, summary: {}):
    """The summary's `mlflow` entry, and the report."""
    output = run.location / "publish" / "0002-000000"
    result = publish(run, current_manifests(run, with_publish=False), output, register)
    return result, (output / "report.html").read_bytes().decode() if (output / "report.html").exists() else None


def hostile_run(folder, overrides=None):
    """Rejected, with `HOSTILE` as its classes, in its messages and as a param."""
    run, said = copied_run(folder, overrides), " ".join(HOSTILE)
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
