"""Runs `mlflow server` with the given arguments, once its database and its administrator are up to date."""

import configparser
import os
import secrets
import sys
import tempfile

SHORTEST_PASSWORD = 12


def configure(username: str, password: str) -> None:
    """MLflow takes the accounts' database only from a file, and reads that file as its auth module is imported."""
    settings = configparser.ConfigParser()
    settings["mlflow"] = {
        "database_uri": os.environ["ACCOUNTS_DATABASE_URI"].strip().replace("%", "%%"),
        "default_permission": os.environ["DEFAULT_PERMISSION"],
        # Otherwise each request pays for a password hash.
        "auth_cache_ttl_seconds": "60",
    }
    with tempfile.NamedTemporaryFile("w", suffix=".ini", delete=False) as file:
        settings.write(file)
    os.environ.update(
        MLFLOW_AUTH_CONFIG_PATH=file.name,
        MLFLOW_AUTH_ADMIN_USERNAME=username,
        MLFLOW_AUTH_ADMIN_PASSWORD=password,
        MLFLOW_BACKEND_STORE_URI=os.environ["MLFLOW_BACKEND_STORE_URI"].strip(),
        # It signs only the sign-up form, and there is one replica, so it need not outlive the pod.
        MLFLOW_FLASK_SERVER_SECRET_KEY=secrets.token_hex(32),
    )


def main() -> None:
    username, password = (os.environ.get(f"MLFLOW_TRACKING_{key}", "") for key in ("USERNAME", "PASSWORD"))
    if not username or len(password) < SHORTEST_PASSWORD:
        sys.exit(
            "The release's credentials Secret needs MLFLOW_TRACKING_USERNAME, and an MLFLOW_TRACKING_PASSWORD of "
            f"{SHORTEST_PASSWORD} characters or more."
        )
    configure(username, password)

    from mlflow.cli import cli
    from mlflow.server import auth

    # A newer MLflow refuses to start on an older schema.
    cli.main(["db", "upgrade", os.environ["MLFLOW_BACKEND_STORE_URI"]], standalone_mode=False)
    # MLflow reads the password only to create the account, so a changed Secret would lock every run out.
    auth.bootstrap_admin_user()
    auth.store.update_user(username, password=password)
    cli.main(["server", *sys.argv[1:]])


if __name__ == "__main__":
    main()
