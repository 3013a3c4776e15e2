"""What `helm test` runs: with a step's settings, it writes to the store and signs in to MLflow."""

import os
import secrets
import sys

import requests
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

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


if __name__ == "__main__":
    check_store(os.environ["TRIMTAB_STORE"])
    check_sign_in()
    if "--own-mlflow" in sys.argv:
        check_refusal(os.environ["MLFLOW_TRACKING_URI"])
