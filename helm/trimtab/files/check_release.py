"""What `helm test` runs: with a step's settings, it writes to the store, signs in to MLflow and probes the network."""

import os
import secrets
import sys

import requests
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from trimtab.doctor.entry import diagnose
from trimtab.errors import TrimtabError
from trimtab.store.location import Location


def check_store(uri: str) -> None:
    try:
        file = Location.of(uri) / f".helm-test-{secrets.token_hex(4)}"
        file.write_bytes(b"test")
        file.read_bytes()
        file.delete_file()
    except (OSError, TrimtabError) as error:
        sys.exit(
            f"Cannot write to the store {uri}: {error}. A volume must let user {os.getuid()} write; S3 needs keys."
        )
    print(f"The store {uri} can be written and read.")


def check_sign_in() -> None:
    try:
        MlflowClient().search_experiments(max_results=1)
    except MlflowException as error:
        sys.exit(f"MLflow did not answer a search: {error.message}\nCheck its pod, and the release's credentials.")
    print("MLflow accepts the release's credentials.")


def check_refusal(uri: str) -> None:
    status = requests.get(f"{uri}/api/2.0/mlflow/experiments/search?max_results=1", timeout=60).status_code
    if status != 401:
        sys.exit(f"MLflow answered a request without credentials with status {status}, not 401.")
    print("MLflow refuses a request without credentials.")


def check_no_administrator(uri: str) -> None:
    account = os.environ["MLFLOW_TRACKING_USERNAME"], os.environ["MLFLOW_TRACKING_PASSWORD"]
    answer = requests.get(f"{uri}/api/2.0/mlflow/users/get", {"username": account[0]}, auth=account, timeout=60)
    if answer.json()["user"]["is_admin"]:
        sys.exit(f"The runs' account, {account[0]}, administers MLflow. Restart MLflow, which takes that right away.")
    print("The runs' account cannot administer MLflow.")


def check_network(store: str) -> None:
    (verdict,) = diagnose(store, ["network"], False, lambda _: None)["checks"]
    said = f"{verdict['message']} {verdict['details']['remedy']}".strip()
    if verdict["passed"] is False:
        sys.exit(said)
    print(said)


if __name__ == "__main__":
    check_store(os.environ["TRIMTAB_STORE"])
    check_sign_in()
    if "--own-mlflow" in sys.argv:
        check_refusal(os.environ["MLFLOW_TRACKING_URI"])
        check_no_administrator(os.environ["MLFLOW_TRACKING_URI"])
    check_network(os.environ["TRIMTAB_STORE"])
