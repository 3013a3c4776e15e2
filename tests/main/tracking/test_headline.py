"""The headline never claims more than was checked, and every view of a run shows the same facts."""

import re

import pytest

from support.reviewed_runs import (
    BEHIND_TREES,
    HOSTILE,
    ROW_ORDER,
    Page,
    compared,
    drawn,
    edit,
    judged,
    rejected,
    summary_of,
)
from support.stored_run import copied_run
from trimtab.cli.tables import show_summary
from trimtab.runners.kubeflow import artifacts
from trimtab.spec.graph import step_named
from trimtab.tracking import descriptions
from trimtab.tracking.headline import cause, check_details, decide
from trimtab.tracking.report import learning

PROMOTED = {"model_uri": "models:/stored/1", "registered_version": 1, "promoted": True, "experiment_id": "1"}


@pytest.fixture
def run(todays_run, tmp_path):
    return judged(copied_run(todays_run, tmp_path))


def promoted(run):
    summary = summary_of(run)
    return summary | {"mlflow": summary["mlflow"] | PROMOTED}


def views(run, summary, capsys):
    show_summary(summary)
    return {
        "terminal": capsys.readouterr().out,
        "report": drawn(run, **summary).text,
        "kubeflow": Page(artifacts.page(step_named("publish"), summary, None, str)).text,
        "description": descriptions.of_run(summary, str).replace("\\", ""),
    }


def without(name):
    return lambda summary: summary.update(checks=[check for check in summary["checks"] if check["name"] != name])


def test_a_promoted_model_that_passed_every_check_is_ready_to_ship(run, capsys):
    summary = promoted(run)
    summary["models"][0]["warnings"] = [{"message": "Dead units."}]
    summary["dataset"]["warnings"] = [f"Column {HOSTILE[2]} has 3 values far from the rest."]
    assert (decide(summary).tone, decide(summary).warnings) == ("ship", [])
    shown = views(run, summary, capsys)
    assert all("Passed: ready to ship" in text and "not checked" not in text for text in shown.values())
    assert all(summary["dataset"]["warnings"][0] in shown[view] for view in ("report", "kubeflow"))
    assert all("predicts 'yes' from a probability of 0.6200" in shown[v] for v in ("report", "kubeflow", "terminal"))


@pytest.mark.parametrize(("factor", "tone"), [(1.5, "ship"), (0.99, "ship"), (0.8, "hold")])
def test_an_existing_model_that_training_made_worse_is_not_ready_to_ship(run, factor, tone):
    summary = promoted(run)
    best = next(model for model in summary["models"] if model["name"] == summary["best"])
    best["start"] = {"log_loss": factor * best["validation"]["log_loss"]}
    assert decide(summary).tone == tone
    assert any("is worse than it came" in warning for warning in decide(summary).warnings) == (tone == "hold")


@pytest.mark.parametrize(
    ("change", "clause", "why"),
    [
        (without("parity"), "for parity with in-memory training", "parity.enabled"),
        (without("yardsticks"), "against simpler models", "No constant, baseline or trees"),
        (lambda s: check_details(s, "parity").update(train_rows=100), "for parity on all training rows", "100 of the"),
        (lambda s: check_details(s, "scan-model").update(confined=False), "for files that the model reads", "Landlock"),
        (lambda s: s["dataset"]["rows"].update(test=0), "on test rows", "split.test"),
        (
            lambda s: s["mlflow"].update(promotion={"outcome": "incomparable", "reason": ""}),
            "against the model that it replaced",
            "promote.if_incomparable",
        ),
    ],
)
def test_the_headline_says_what_was_not_checked(run, capsys, change, clause, why):
    change(summary := promoted(run))
    assert (decide(summary).tone, decide(summary).headline) == ("hold", f"Promoted, but not checked {clause}")
    for view, text in views(run, summary, capsys).items():
        assert decide(summary).headline in text and why in text and "ready to ship" not in text, view


def test_the_headline_holds_every_doubt_at_once(run):
    summary = promoted(run)
    summary["models"][1]["warnings"] = [{"message": "Dead units."}]
    assert decide(summary).headline == "Passed and promoted: read the warning before you ship"
    assert decide(summary).warnings == ["small-2: Dead units."]
    summary["comparison"] = {"warnings": ["A column drifted."]}
    without("parity")(summary), summary["dataset"]["rows"].update(test=0)
    gaps = "not checked for parity with in-memory training or on test rows"
    assert decide(summary).headline == f"Promoted, but {gaps}; read the 2 warnings before you ship"
    summary["mlflow"]["promoted"] = False
    assert decide(summary).headline == f"Passed, but not promoted: yours to decide; {gaps}"
    summary["checks"][0]["passed"] = None
    assert (decide(summary).outcome, decide(summary).headline[:12]) == ("held back", "Inconclusive")


@pytest.mark.parametrize("is_promoted", [True, False])
def test_trees_that_do_clearly_better_are_in_the_headline_and_their_columns_come_next(
    todays_run, tmp_path, capsys, is_promoted
):
    run = judged(copied_run(todays_run, tmp_path), trees=0.93, message=BEHIND_TREES, details={"behind_trees": True})
    summary = promoted(run) if is_promoted else summary_of(run) | {"mlflow": promoted(run)["mlflow"] | {"promoted": 0}}
    headline = decide(summary).headline
    assert headline.endswith("gradient-boosted trees do clearly better") and decide(summary).tone == "hold"
    for view, text in views(run, summary, capsys).items():
        between = text.rpartition(headline)[2].partition(BEHIND_TREES)
        assert between[1] and len(" ".join(between[0].split())) < 60 and "ready to ship" not in text, view


def test_every_leaderboard_ranks_models_and_yardsticks_by_the_deciding_metric(run, capsys):
    shown = views(run, promoted(run), capsys)
    for view in ("terminal", "report", "kubeflow"):
        rows = re.findall(
            r"(small-\d|gated-residual|trees|constant)\s*(?:best|trained|yardstick)\s*(0\.\d\d?)", shown[view]
        )
        expected = {"small-2": 0.9, "trees": 0.88, "gated-residual": 0.87, "small-1": 0.85, "constant": 0.5}
        assert [name for name, _ in rows[:5]] == list(expected), view
        assert [float(value) for _, value in rows[:5]] == list(expected.values()), view
    assert all(f"test {name}" in shown["kubeflow"] for name in ("log loss", "accuracy", "AUC", "F1", "recall"))
    assert "test PR-AUC 0.9100" in shown["description"] and "constant 0.5000, trees 0.8800" in shown["description"]
    parity = step_named("parity")
    assert artifacts.metrics(parity, run.current("parity"), promoted(run))["yardstick_trees_test_pr_auc"] == 0.88
    assert "It beats the constant." in artifacts.page(parity, promoted(run), None, str)


def test_a_model_keeps_its_colour_in_every_plot_and_a_ring_marks_its_kept_epoch(run):
    summary = summary_of(run) | {"best": "soup"}
    summary["models"].append({**summary["models"][1], "name": "soup", "history": [], "members": ["small-1", "small-2"]})
    plots = learning.curve_plots(summary, {"built_as": "small-1"}, {"small-1": 6, "small-2": 4})
    colours = {(one.name.removesuffix(", streamed"), one.colour) for plot in plots for one in plot.marks if one.name}
    assert len(colours) == len(dict(colours)) == len({colour for _, colour in colours}) == 5  # With the fit in memory.
    assert plots[0].name == "curve-pr_auc"
    rings = [point for one in plots[-1].marks if one.kind == "rings" for point in one.points]
    assert rings == [(6, pytest.approx(0.81)), (4, 0.9)] and "circle" in drawn(run).tags


def test_a_diverged_model_is_named_and_the_healthy_one_is_not(run):
    edit(run, "blend", lambda m: m["result"]["models"][0].update(status="diverged", validation={}, test={}))
    [line] = [line for line in descriptions.of_run(promoted(run), str).splitlines() if "iverged" in line]
    assert line == "- Diverged to NaN or infinity, and left out: small-1."


def test_a_rejections_cause_and_remedy_come_first_whichever_check_rejected(todays_run, run, tmp_path):
    summary = promoted(rejected(run))
    lines = descriptions.of_run(summary, str).splitlines()
    assert lines[1:3] == ["The cause is the row order.", f"What to do: {ROW_ORDER['remedy']}"]
    assert ROW_ORDER["evidence"].strip() in lines[4] and cause(summary) == "row_order"
    assert re.search(r"class 'chargeback_fraud'\s+failed\s+recall\s+0.05000\s+0.6500\s+41", drawn(run).text)

    details = {"cause": "worse_than_constant", "evidence": "Its log loss is 1.68.", "remedy": "Train for fewer epochs."}
    message = "It is worse than a constant. Its log loss is 1.68. Train for fewer epochs."
    other = judged(copied_run(todays_run, tmp_path / "other"), passed=False, message=message, details=details)
    summary = promoted(other) | {"status": "rejected"}
    lines = descriptions.of_run(summary, str).splitlines()
    assert lines[1:3] == ["It is worse than a constant.", "What to do: Train for fewer epochs."]
    assert artifacts.metrics(step_named("parity"), other.current("parity"), summary)["passed"] == 0
    assert (
        cause(summary) == "worse_than_constant"
        and cause(promoted(judged(copied_run(todays_run, tmp_path / "fine")))) is None
    )


def test_a_slice_is_red_only_if_it_is_marked_worse_and_else_has_a_note(run):
    def slices(worse):
        comparison = summary_of(compared(run, "better", 1))["comparison"]
        comparison["slices"][1]["worse"], comparison["metrics"] = worse, {"pr_auc": comparison["metrics"]["pr_auc"]}
        shown = drawn(run, comparison=comparison)
        return ("stroke", "#d1433b") in shown.attributes, "is not marked worse" in shown.text

    assert (slices(True), slices(False)) == ((True, False), (False, True))
