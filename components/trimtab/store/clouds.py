"""The object stores: how each is reached, with settings that only ever come from the environment."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import urlsplit

import pyarrow.fs as pafs

from trimtab.errors import InputError

PASSING_ERROR = re.compile(
    "NETWORK_CONNECTION|REQUEST_TIMEOUT|SLOW_DOWN|THROTTLING|INTERNAL_FAILURE|UNAVAILABLE|status 5"
    "|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|Fail to get a new connection|ServerBusy|InternalError|OperationTimedOut"
)
"""Arrow tells the stores' errors apart only in their text."""
REFUSED_ACCESS = re.compile("ACCESS_DENIED|PERMISSION_DENIED|AuthorizationPermissionMismatch|AuthorizationFailure")
AZURE_ROOT = re.compile(r"(?:abfss?|wasbs?)://([a-z0-9-]+)@([a-z0-9]+)\.(?:dfs|blob)\.([a-z0-9.-]+)")
"""Its groups are the container, the account and the cloud's domain."""
_GCS_PATIENCE = timedelta(seconds=60)  # Google's client would try for 15 minutes.


@dataclass(frozen=True)
class Cloud:
    name: str
    schemes: tuple[str, ...]
    variables: str
    """Those that say where it is and who asks, for messages."""
    connector: str
    """What Spark needs to read it itself."""
    hadoop_prefix: str
    """Of that connector's settings."""
    filesystem: Callable[[str], pafs.FileSystem]
    """Takes `SCHEME://BUCKET`, as does the next."""
    delta_options: Callable[[str], dict[str, str]]
    """What the deltalake library would not find in the environment itself."""


def _s3_place(root: str) -> tuple[str | None, str]:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    # AWS is asked for the bucket's region only where the server is not another.
    return endpoint, region or ("us-east-1" if endpoint else pafs.resolve_s3_region(root.partition("://")[2]))


def _s3(root: str) -> pafs.FileSystem:
    endpoint, region = _s3_place(root)
    try:
        # A small file is then written in one request, and not in three.
        return pafs.S3FileSystem(endpoint_override=endpoint, region=region, allow_delayed_open=True)
    except TypeError:  # An older PyArrow, such as Petastorm's.
        return pafs.S3FileSystem(endpoint_override=endpoint, region=region)


def _s3_for_delta(root: str) -> dict[str, str]:
    endpoint, region = _s3_place(root)
    return {"AWS_REGION": region} | ({"AWS_ENDPOINT_URL": endpoint, **_allowing_http(endpoint)} if endpoint else {})


def _gcs(root: str) -> pafs.FileSystem:
    emulator = urlsplit(_endpoint("STORAGE_EMULATOR_HOST"))
    other = {"anonymous": True, "scheme": emulator.scheme, "endpoint_override": emulator.netloc}
    return pafs.GcsFileSystem(retry_time_limit=_GCS_PATIENCE, **other if emulator.netloc else {})


def _gcs_for_delta(root: str) -> dict[str, str]:
    url = _endpoint("STORAGE_EMULATOR_HOST")
    return {"google_base_url": url, "google_skip_signature": "true", **_allowing_http(url)} if url else {}


def _azure(root: str) -> pafs.FileSystem:
    if not (found := AZURE_ROOT.fullmatch(root)):
        raise InputError(f"{root} names no account. Write abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH.")
    _, account, domain = found.groups()
    key, token = os.environ.get("AZURE_STORAGE_ACCOUNT_KEY"), os.environ.get("AZURE_STORAGE_SAS_TOKEN")
    options = {"account_key": key} if key else {"sas_token": "?" + token.lstrip("?")} if token else {}
    other = urlsplit(_endpoint("AZURE_STORAGE_ENDPOINT"))
    for service in ("blob", "dfs"):
        options[f"{service}_storage_authority"] = other.netloc or f".{service}.{domain}"
        options[f"{service}_storage_scheme"] = other.scheme or "https"
    return pafs.AzureFileSystem(account, **options)


def _azure_for_delta(root: str) -> dict[str, str]:
    return _allowing_http(_endpoint("AZURE_STORAGE_ENDPOINT"))


def _endpoint(variable: str) -> str:
    """One that is not understood must not lead to the real service."""
    if (url := os.environ.get(variable, "")) and not re.match(r"https?://\w", url):
        raise InputError(f"{variable} is '{url}'. Write it as http://HOST:PORT, or unset it.")
    return url


def _allowing_http(endpoint: str) -> dict[str, str]:
    return {"allow_http": "true"} if endpoint.startswith("http:") else {}


S3 = Cloud(
    "S3",
    ("s3", "s3a"),
    "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL",
    "org.apache.hadoop:hadoop-aws",
    ".fs.s3",
    _s3,
    _s3_for_delta,
)
GCS = Cloud(
    "Google Cloud Storage",
    ("gs", "gcs"),
    "GOOGLE_APPLICATION_CREDENTIALS, or the pod's workload identity",
    "com.google.cloud.bigdataoss:gcs-connector",
    ".fs.gs.",
    _gcs,
    _gcs_for_delta,
)
AZURE = Cloud(
    "Azure Storage",
    ("abfss", "abfs", "wasbs", "wasb"),
    "AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN, or the pod's workload identity",
    "org.apache.hadoop:hadoop-azure",
    ".fs.azure.",
    _azure,
    _azure_for_delta,
)
_BY_SCHEME = {scheme: cloud for cloud in (S3, GCS, AZURE) for scheme in cloud.schemes}


def cloud_of(uri: str) -> Cloud | None:
    return _BY_SCHEME.get(uri.partition("://")[0])
