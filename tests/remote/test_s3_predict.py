"""`trimtab predict` with its source and output on a real S3 server."""

import io

import mlflow
import numpy as np
import pandas as pd
import pytest

from served_models import SCALARS, write_untrained
from test_predict import rows, scored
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
