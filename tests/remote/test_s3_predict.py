"""`trimtab predict` with its source and output on a real S3 server."""

import io
import os

import mlflow
import numpy as np
import pandas as pd
import pytest

import trimtab
from main.prediction.test_predict import rows
from support.projects import trimtab as command
from support.served_models import SCALARS, scored, write_untrained
from trimtab import InputError
from trimtab.store.location import Location


def test_rows_on_s3_are_scored_into_a_folder_and_a_file_there(s3, spark, tmp_path):
    bucket, frame, model = Location.of("s3://bucket"), rows(30), write_untrained(tmp_path / "model", SCALARS)
    expected = mlflow.pyfunc.load_model(str(model)).predict(frame)["probability_yes"]
    source, folder, file = bucket / "to score", bucket / "scored rows", bucket / "scored.csv"
    for index, part in enumerate((frame[:20], frame[20:])):
        (source / f"{index}.parquet").write_bytes(part.to_parquet())
    (bucket / "one.csv").write_bytes(frame.to_csv(index=False).encode())
    (bucket / "bad.parquet").write_bytes(frame.assign(**{"x.1": np.inf}).to_parquet())
    before = bucket.children()

    with pytest.raises(InputError, match="not finite"):
        scored(spark, model, bucket / "bad.parquet", folder)
    assert bucket.children() == before
    for origin, parts in ((source, 2), (bucket / "one.csv", 1)):
        assert scored(spark, model, origin, folder, overwrite=origin != source)["rows"] == 30
        assert folder.children() == ["_SUCCESS", *(f"predictions-{index:05d}.parquet" for index in range(parts))]
        written = pd.read_parquet(folder.path, filesystem=folder.filesystem).sort_values("id")
        np.testing.assert_allclose(written["probability_yes"], expected, atol=1e-6)

    scored(spark, model, bucket / "one.csv", file)
    np.testing.assert_allclose(pd.read_csv(io.BytesIO(file.read_bytes()))["probability_yes"], expected, atol=1e-6)
    assert bucket.children() == sorted([*before, folder.name, file.name])


def test_an_output_that_is_the_source_or_is_closed_to_us_is_refused(s3, tmp_path):
    for place in ("s3://bucket/own.csv", tmp_path / "own.csv"):
        Location.of(place).write_bytes(b"x\n1\n")
    with pytest.raises(InputError, match="both the source and the output"):
        trimtab.predict("none", "s3://bucket/own.csv", "s3a://bucket/own.csv", overwrite=True)
    mistyped = {**os.environ, "AWS_SECRET_ACCESS_KEY": "mistyped"}
    done = command("predict", "none", tmp_path / "own.csv", "s3://bucket/out", env=mistyped)
    assert done.returncode == 2 and "Check AWS_ACCESS_KEY_ID" in done.stderr
