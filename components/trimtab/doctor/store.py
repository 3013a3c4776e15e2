"""Writes, lists, reads and removes one file in the store."""

import secrets
import shutil
from contextlib import suppress

from trimtab.doctor.findings import findings, sound, unsound
from trimtab.errors import InputError, describe
from trimtab.runs.context import Outcome
from trimtab.runs.results import Verdict
from trimtab.store.clouds import cloud_of
from trimtab.store.location import Location

_LITTLE_BYTES = 1 << 30


def run(store: Location) -> Outcome:
    try:
        return findings(_check(store))
    except (OSError, InputError) as error:
        problem = f"Cannot use {store}: {describe(error).rstrip('.')}."
        return findings(unsound("store", "unusable", problem, remedy_for(store)))


def remedy_for(store: Location) -> str:
    if cloud := cloud_of(store.uri):
        return f"Check the bucket's name and {cloud.variables}. A run must list, read, write and delete there."
    return "Give a folder that this user can write, with --store or TRIMTAB_STORE."


def _check(store: Location) -> Verdict:
    absent, existing = [], store
    while not existing.exists():
        if not store.is_local and "/" not in existing.path:
            raise InputError(f"there is no bucket '{existing.name}'")
        absent.append(existing)
        existing = existing.parent
    if existing.info().is_file:
        raise InputError(f"{existing} is a file")
    try:
        # An object store's rights may end at the store's prefix, so the file goes there.
        _try_file(existing if store.is_local else store)
    finally:
        for folder in () if store.is_local else absent:
            with suppress(OSError):
                folder.delete_empty_folders()  # Deleting an object leaves a marker for its folder.
    message = f"{store} {'does not exist yet, and can be made' if absent else 'can be written, listed and read'}"
    if not store.is_local:
        return sound("store", f"{message}.")
    free = shutil.disk_usage(existing.path).free
    message += f"; {free / 1e9:,.1f} GB are free."
    if free < _LITTLE_BYTES:
        return unsound("store", "little_room", message, "Free some room, as `trimtab clean` does.", None)
    return sound("store", message)


def _try_file(folder: Location) -> None:
    file, content = folder / f".trimtab-doctor-{secrets.token_hex(4)}", secrets.token_bytes(4096)
    try:
        file.write_bytes(content)
        if file.name not in folder.children() or file.read_bytes() != content:
            raise InputError("a file that was just written is not listed, or reads back changed")
    finally:
        if file.exists():
            file.delete_file()
