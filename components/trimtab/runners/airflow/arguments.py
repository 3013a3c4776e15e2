"""What an Airflow run tells `trimtab step`: its id, its time and its overrides."""

import math
import os
from collections.abc import Mapping
from datetime import datetime
from pathlib import PurePath
from typing import Any

import yaml
from airflow.sdk.types import DagRunProtocol

from trimtab.errors import InputError


def as_of(dag_run: DagRunProtocol) -> datetime:
    """Made only of what is fixed when the run is created, so that a retried or cleared task gets the same time."""
    # A run that is triggered for a past date gets an interval around the present, which is not its own period.
    if dag_run.data_interval_end and dag_run.data_interval_start == dag_run.logical_date:
        return dag_run.data_interval_end
    return dag_run.logical_date or dag_run.run_after


def run_id(dag_run: DagRunProtocol, group_id: str | None) -> str:
    """Airflow's own id is not enough: two DAGs on one schedule have the same, and so do two groups in one DAG."""
    return ".".join(filter(None, [dag_run.dag_id, group_id, dag_run.run_id]))


class _Dumper(yaml.SafeDumper):
    """Quotes all text, so that none is read back as a number, a date or a mapping."""


_Dumper.add_multi_representer(str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"'))
_Dumper.add_representer(str, _Dumper.yaml_multi_representers[str])
_Dumper.add_multi_representer(PurePath, lambda dumper, path: dumper.represent_data(os.fspath(path)))
_Dumper.add_multi_representer(datetime, yaml.SafeDumper.represent_datetime)  # Such as pendulum's.
_Dumper.ignore_aliases = lambda *_: True  # type: ignore[method-assign]


def set_options(overrides: Mapping[str, Any]) -> list[str]:
    """`--set` options that `parse_assignments` turns back into `overrides`."""
    options = []
    for key, value in overrides.items():
        try:
            # Inside a list, or a lone value would be followed by an end-of-document mark.
            text = yaml.dump([value], Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=math.inf)
        except yaml.YAMLError:
            raise InputError(
                f"overrides: {key} is not a plain value. Use text, numbers, dates, lists and mappings."
            ) from None
        options += ["--set", f"{key}={text.strip()[1:-1]}"]
    return options
