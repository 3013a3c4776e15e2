"""The doctor and the scan, on S3."""

import numpy as np

import trimtab
from suite.s3 import BUCKET
from support.projects import write_files
from trimtab.doctor import store
from trimtab.store.location import Location


def test_the_doctor_leaves_no_object_and_no_folder_marker(s3):
    bucket = Location.of(f"s3://{BUCKET}")
    before = bucket.children()
    (sound,), (absent,) = (
        store.run(Location.of(uri)).result["checks"] for uri in (bucket / "new/store", "s3://none/a")
    )
    assert sound["passed"] and bucket.children() == before
    assert absent["passed"] is False and "there is no bucket 'none'" in absent["message"]


def test_a_finding_names_the_object(s3):
    uri = write_files(f"s3://{BUCKET}/scanned", {"x": np.array([0, 1, 2, np.nan])}, [2, 2], 2)
    assert f"first in row 1 of {uri}/part-00001.parquet" in trimtab.scan(uri)["message"]
