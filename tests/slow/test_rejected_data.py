"""A run that the data scan rejects, through the real command."""

import json

from support.projects import project, run_json, table, trimtab


def test_an_infinite_value_rejects_the_run_before_training_and_registers_nothing(tmp_path):
    from mlflow import MlflowClient

    frame = table(300).rename(columns={"x": "<b>[x]"})
    frame.loc[17, "<b>[x]"] = float("inf")
    file = project(tmp_path, frame, spark={"conf": {"spark.hadoop.fs.s3a.secret.key": "hunter2-hunter2"}})
    summary, said = run_json(file, "--run-id", "one", status=3)
    assert (summary["status"], summary["models"], summary["mlflow"]["registered_version"]) == ("rejected", [], None)
    assert "Column '<b>[x]' has infinity" in said and f"row 17 of {tmp_path / 'data.csv'}" in said

    client = MlflowClient(summary["mlflow"]["tracking_uri"])
    run = client.get_run(summary["mlflow"]["run_id"])
    assert (run.info.status, run.data.tags["trimtab.check.scan-data"]) == ("FAILED", "failed")
    assert r"&#60;b&#62;\[x\]" in run.data.tags["mlflow.note.content"]
    assert not client.search_registered_models()
    assert not [
        path for path in (tmp_path / ".trimtab").rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == [".trimtab", "data.csv", "pipeline.yaml"]

    for step, run_id, status in (("train", "one", 3), ("publish", "one", 3), ("train", "other", 2)):
        assert trimtab("step", step, file, "--store", tmp_path / ".trimtab", "--run-id", run_id).returncode == status
    inspected = json.loads(trimtab("inspect", summary["dataset"]["uri"] + "/train", "--json").stdout)
    assert inspected["rows"] == summary["dataset"]["rows"]["train"]
    assert "colour" in trimtab("inspect", summary["dataset"]["uri"]).stdout
