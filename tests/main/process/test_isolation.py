"""What comes back from a step's process."""

import threading

from trimtab.process import isolation
from trimtab.spec.secrets import Scrubber
from trimtab.store.location import Location

STEP = """
from trimtab.runs.context import Outcome
from trimtab.runs.results import Verdict

def run(text):
    verdict = Verdict(name="scan-model", passed=False, message=text, details={"findings": [{"what": text, "rows": 3}]})
    return Outcome({"models": [{"name": text, "message": text, "warnings": [{"message": text}]}]}, verdict)
"""


def test_secrets_are_hidden_in_a_verdict_and_in_a_results_sentences(tmp_path, monkeypatch):
    (tmp_path / "telling.py").write_text(STEP)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    scrub, listener = Scrubber({"password": 'hun"ter2'}), isolation.Listener(print, print, threading.Event())
    done = isolation.call("telling", 'as hun"ter2', Location.of(tmp_path / "log"), scrub, listener)
    assert (done.verdict.message, done.verdict.details) == ("as ***", {"findings": [{"what": "as ***", "rows": 3}]})
    # A name stays whole, since later steps find the model's files by it.
    assert done.result == {
        "models": [{"name": 'as hun"ter2', "message": "as ***", "warnings": [{"message": "as ***"}]}]
    }
