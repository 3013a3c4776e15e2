"""Google Cloud Storage and Azure, as a store and as a source, on their emulators."""

import time

import pytest
from deltalake import write_deltalake

from remote import clouds
from support.projects import project, run_json, table, table_in, trimtab
from trimtab import InputError
from trimtab.doctor import store as doctor
from trimtab.store.events import EventReader, EventWriter
from trimtab.store.location import Location
from trimtab.workers.liveness import Pulse


@pytest.fixture(scope="module", params=clouds.ROOTS)
def bucket(request, tmp_path_factory):
    with (
        getattr(clouds, request.param)(tmp_path_factory.mktemp("cloud")) as variables,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in variables.items():
            patch.setenv(name, value)
        yield Location.of(clouds.ROOTS[request.param])


def test_a_whole_run_reads_its_source_there_and_keeps_its_store_there(bucket, tracking_uri, tmp_path):
    rows, store = table(3000), bucket / "a store"
    for colour, part in rows.groupby("colour"):
        (bucket / f"rows/colour={colour}/0.parquet").write_bytes(part[["id", "x", "count"]].to_parquet(index=False))
    (bucket / "labels.csv").write_bytes(rows[["id", "y"]].to_csv(index=False).encode())
    source = {"path": f"{bucket}/rows", "views": {"labels": f"{bucket}/labels.csv"}}
    file = project(
        tmp_path,
        source=source | {"sql": "SELECT * FROM source JOIN labels USING (id)"},
        name="clouds",
        exclude=["id"],
        models=[{"name": "m", "build": "linear", "params": {"learning_rate": 0.02}}],
        train={"epochs": 3, "batch_size": 16},
    )
    options = "--store", store, "--run-id", "one"
    refused = trimtab("run", file, *options, "--set", f"tracking.uri=sqlite:///{tmp_path}/mlflow.db")
    assert refused.returncode == 2 and "an MLflow server" in refused.stderr and not store.exists()

    options += "--set", f"tracking.uri={tracking_uri}", "--set", f"tracking.register_as={bucket.uri[:2]}"
    summary, _ = run_json(file, *options)
    assert summary["mlflow"]["promoted"] and summary["dataset"]["rows"]["source"] == 3000
    assert table_in(summary["dataset"]["uri"] + "/train").column_names == ["_row_id", "x", "count", "colour", "y"]
    assert run_json(file, *options)[1].count(": reused") == len(summary["seconds"])
    folder = Location.of(summary["folder"])
    assert not [name for name in folder.files() if clouds.AZURE_KEY.encode() in (folder / name).read_bytes()]
    assert 'trimtab_run_status{pipeline="clouds",status="passed"} 1.0' in trimtab("metrics", "--store", store).stdout

    (folder / "notes.txt").write_bytes(b"mine")
    assert trimtab("clean", "--store", store, "--keep", "0", "--yes").returncode == 0
    assert list(folder.files()) == ["notes.txt"]


def test_the_doctor_tries_a_new_store_and_leaves_nothing(bucket):
    [verdict] = doctor.run(bucket / "new/store").result["checks"]
    assert verdict["passed"] and not (bucket / "new").exists()
    (bucket / "new").delete_folder()


def test_a_folder_is_found_beside_one_whose_name_starts_alike_and_under_hadoops_mark(bucket):
    for name in ("empty", *["marked"] * ("abfss" in bucket.uri)):
        (bucket / name).write_bytes(b"")
    for name in ("alike/churn/run", "alike/churn-v2/run", "marked/rows"):
        (bucket / name).write_bytes(b"1")
    assert (bucket / "alike/churn").exists() and not (bucket / "alike/chur").exists() and (bucket / "empty").is_file()
    assert not (bucket / "marked").is_file()


def test_signs_of_life_do_not_rewrite_an_object_every_second(bucket):
    events, began = bucket / "events", time.monotonic()
    pulse, writer = Pulse(events, 0), EventWriter(events, 0)
    for step in range(25):
        pulse.working(f"model {step}")
        writer.progress(step, 25, "")
        time.sleep(0.1)
    allowed = (time.monotonic() - began) // 5
    assert (events / "pulse-0.json").read_json()["beat"] <= allowed
    assert EventReader(events, 1).progress()["done"] == 0 or allowed > 1


@pytest.mark.parametrize("bucket", ["azure"], indirect=True)
def test_a_delta_table_on_azure_gives_its_current_rows(bucket, tmp_path):
    write_deltalake(tmp_path, table(10))
    write_deltalake(tmp_path, table(7, seed=1), mode="overwrite")
    Location.of(tmp_path).copy_to(bucket / "lake")
    for uri in (f"{bucket}/lake", "wasbs://bucket@account.blob.core.windows.net/lake"):
        assert table_in(uri)["x"].to_pylist() == table(7, seed=1)["x"].tolist()


@pytest.mark.parametrize("uri", ["abfss://account:key@host/x", "gs://user@bucket/x", "abfss://a@b.dfs.net/x?sig=1"])
def test_credentials_in_a_uri_are_refused(uri):
    with pytest.raises(InputError, match="A URI cannot hold credentials"):
        Location.of(uri)
