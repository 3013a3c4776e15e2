"""How the verdicts and comparisons of several labels become one."""

import pytest

from trimtab.compare import wording
from trimtab.compare.several_labels import one_comparison
from trimtab.models.predictions import same_label
from trimtab.runs.by_label import one_verdict
from trimtab.runs.results import Verdict
from trimtab.serving import ColumnError, Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.serving.labels import Head

BETTER, LEVEL, WORSE, UNKNOWN = [0.1, 0.3], [-0.1, 0.1], [-0.3, -0.1], None


def comparison(interval, min_gain):
    found = {"new": 1.0, "champion": 1.0, "gain": interval and sum(interval) / 2, "interval": interval}
    result = {"champion_version": 1, "split": "test", "rows": 100, "metric": "rmse", "metrics": {"rmse": found}}
    result |= {"min_gain": min_gain, "confidence": 0.95, "slices": [], "leaks": [], "notes": [], "warnings": []}
    return result | dict(zip(("outcome", "message"), wording.conclusion(result, ""), strict=True))


@pytest.mark.parametrize(
    ("click", "spend", "min_gain", "outcome", "first"),
    [
        (BETTER, WORSE, 0, "not_better", "Label 'spend': Worse than"),
        (LEVEL, BETTER, 0, "better", "Label 'spend': Better than"),
        (LEVEL, [-0.2, 0.1], 0, "not_better", "Label 'click': No better than"),
        (BETTER, UNKNOWN, 0, "incomparable", "Label 'spend': Version 1 cannot be compared"),
        (UNKNOWN, WORSE, 0, "not_better", "Label 'spend': Worse than"),
        (BETTER, LEVEL, -0.05, "not_better", "Label 'spend': No better than"),
        (LEVEL, WORSE, -0.5, "better", "Label 'click': Good enough"),
    ],
)
def test_one_label_must_gain_and_none_may_lose(click, spend, min_gain, outcome, first):
    found = one_comparison({"click": comparison(click, min_gain), "spend": comparison(spend, min_gain)})
    assert found["outcome"] == outcome and found["message"].startswith(first)
    assert set(found["metrics"]) == {"click_rmse", "spend_rmse"}


@pytest.mark.parametrize("worst", [False, None])
def test_the_worst_label_gives_the_verdict_and_no_label_s_doubt_is_lost(worst):
    def verdict(passed, message, **details):
        return Verdict(name="yardsticks", passed=passed, message=message, details=details)

    click = verdict(True, "Fine.", cause=None, behind_trees=True, warnings=["Of both.", "Of one."])
    spend = verdict(worst, "Poor.", cause="overfit", behind_trees=False, warnings=["Of both."])
    found = one_verdict({"click": click, "spend": spend})
    assert (found.passed, found.message) == (worst, "Label 'spend': Poor.\nLabel 'click': Fine.")
    assert found.details["cause"] == "overfit" and found.details["behind_trees"]
    assert found.details["warnings"] == ["Of both.", "Label 'click': Of one."]


def test_a_model_is_compared_only_with_one_that_has_the_same_labels():
    a, b = column_of("a", "number"), column_of("b", "number")
    alone = Encoding([], a)
    both, swapped = (alone.with_heads(list(map(Head, labels))) for labels in ((a, b), (b, a)))
    assert same_label(swapped, both.views[0]) is swapped.views[1]
    with pytest.raises(ColumnError, match="it predicts 'a' and 'b', not 'a'"):
        same_label(both, alone)
    with pytest.raises(ColumnError, match="it returns prediction, and this model a_prediction"):
        same_label(alone, alone.with_heads([Head(a)]).views[0])
