"""Runs `mlflow server` with the given arguments, once its database and its two accounts are up to date."""

import configparser
import os
import secrets
import sqlite3
import sys
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import sqlalchemy
from werkzeug.security import check_password_hash, generate_password_hash

SHORTEST_PASSWORD = 12
SQLITE = "sqlite:///"
# Wildcards, so that runs can go on with what the administrator made. Deleting and sharing would take MANAGE.
RUNS_MAY = [("experiment", "*", "EDIT"), ("registered_model", "*", "EDIT")]


def account(prefix: str, needs: str) -> tuple[str, str]:
    username, password = (os.environ.get(f"{prefix}_{key}", "") for key in ("USERNAME", "PASSWORD"))
    if not username or len(password) < SHORTEST_PASSWORD:
        sys.exit(f"{needs} of {SHORTEST_PASSWORD} characters or more.")
    return username, password


def configure() -> None:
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
        MLFLOW_BACKEND_STORE_URI=os.environ["MLFLOW_BACKEND_STORE_URI"].strip(),
        # It signs only the sign-up form, and there is one replica, so it need not outlive the pod.
        MLFLOW_FLASK_SERVER_SECRET_KEY=secrets.token_hex(32),
    )


def back_up(database: Path) -> None:
    """Copies a SQLite file before another version of MLflow first opens it, since a migration cannot be undone."""
    current, last = version("mlflow"), database.with_suffix(".version")
    backup = database.with_suffix(f".before-{current}.db")
    # After a migration that failed half way, the first copy is the good one.
    if database.exists() and not backup.exists() and not (last.exists() and last.read_text() == current):
        partial = database.with_suffix(".partial")
        partial.unlink(missing_ok=True)
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("VACUUM INTO ?", [str(partial)])
        partial.rename(backup)
    last.write_text(current)


def set_administrator(username: str, password: str) -> None:
    """Takes the Secret's password only when that has changed, so that one changed in MLflow itself stays changed."""
    from mlflow.server import auth

    auth.bootstrap_admin_user()
    hashes = sqlalchemy.Table("trimtab_secret", sqlalchemy.MetaData(), sqlalchemy.Column("hash", sqlalchemy.Text))
    hashes.create(auth.store.engine, checkfirst=True)
    with auth.store.engine.connect() as database:
        taken = database.scalar(hashes.select())
    if not (taken and check_password_hash(taken, f"{username}:{password}")):
        auth.store.update_user(username, password=password, is_admin=True)
        with auth.store.engine.begin() as database:
            database.execute(hashes.delete())
            database.execute(hashes.insert().values(hash=generate_password_hash(f"{username}:{password}")))


def set_runs_account(username: str, password: str) -> None:
    from mlflow.server import auth

    write = auth.store.update_user if auth.store.has_user(username) else auth.store.create_user
    write(username, password=password, is_admin=False)
    auth.store.grant_user_permissions(username, RUNS_MAY)


def main() -> None:
    admin = account("MLFLOW_AUTH_ADMIN", "The Secret RELEASE-mlflow-admin needs a username, and a password")
    needs = "The Secret RELEASE-credentials needs MLFLOW_TRACKING_USERNAME, and an MLFLOW_TRACKING_PASSWORD"
    runs = account("MLFLOW_TRACKING", needs)
    if admin[0] == runs[0] or admin[1] == runs[1]:
        sys.exit("Runs would know the administrator's account. Give RELEASE-credentials another name and password.")
    configure()
    for uri in (os.environ["MLFLOW_BACKEND_STORE_URI"], os.environ["ACCOUNTS_DATABASE_URI"]):
        if uri.startswith(SQLITE):
            back_up(Path(uri.removeprefix(SQLITE)))

    from mlflow.cli import cli

    # A newer MLflow refuses to start on an older schema.
    cli.main(["db", "upgrade", os.environ["MLFLOW_BACKEND_STORE_URI"]], standalone_mode=False)
    set_administrator(*admin)
    set_runs_account(*runs)
    cli.main(["server", *sys.argv[1:]])


if __name__ == "__main__":
    main()
