"""Keeps a model in a Spark task from taking the session's local times for UTC.

Spark gives a pandas UDF a `TIMESTAMP` as the time on the session's clock, with no zone, and a `TIMESTAMP_NTZ` as it
is. The two then look the same, so no shift is right for both, and the hour that a clock repeats has lost its offset.
"""

import os
import re
import sys
import time
from typing import Any

import pandas as pd

from .columns import ColumnError
from .kinds.column import Column

_SETTING = "spark.sql.session.timeZone"
_UTC = re.compile(r"(Etc/)?(UTC?|UCT|GMT|Z|Zulu|Universal)?([+-]?0+(:00)*)?")
_SET_FOR_WORKERS = "SPARK_JOB_ARTIFACT_UUID"
_AS_MLFLOW_POSTS_IT = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{6,})?"


def refuse_local_times(series: pd.Series, feature: Column) -> None:
    """Raises for times with no zone that came through a Spark task, unless its session is known to be in UTC."""
    if feature.source_kind != "time" and feature.value_type != "date":
        return
    pyspark = sys.modules.get("pyspark")
    if task := pyspark.TaskContext.get() if pyspark else None:
        zone = task.getLocalProperty(_SETTING)
        is_utc = _UTC.fullmatch(zone) if zone else _driver_is_in_utc(task)
        if not is_utc and pd.api.types.is_datetime64_dtype(series) and series.notna().any():
            raise _refusal(feature, zone, f"Call spark.conf.set('{_SETTING}', 'UTC'), or pass")
    # With an `env_manager`, the task posts its rows to a server of its own, which cannot know the session's zone.
    elif _SET_FOR_WORKERS in os.environ and series.astype(str).str.fullmatch(_AS_MLFLOW_POSTS_IT).any():
        raise _refusal(feature, None, "Pass")


def _refusal(feature: Column, zone: str | None, way_out: str) -> ColumnError:
    clock, name = zone or "its session's zone", feature.name
    return ColumnError(
        f"Column '{name}' holds times with no zone, which Spark may have shifted to {clock}. {way_out} them as text: "
        f"date_format(`{name}`, 'yyyy-MM-dd HH:mm:ss.SSSXXX'), or string(`{name}`) for a TIMESTAMP_NTZ."
    )


def _driver_is_in_utc(task: Any) -> bool:
    """A session with no setting has the zone of the driver's Java, which a task can know only on the same machine."""
    options = [task.getLocalProperty(f"spark.driver.{kind}JavaOptions") for kind in ("extra", "default")]
    options += [value for name, value in os.environ.items() if name.endswith(("_OPTIONS", "_OPTS", "_SUBMIT_ARGS"))]
    is_local = (task.getLocalProperty("spark.master") or "").startswith("local")
    return is_local and "user.timezone" not in str(options) and set(time.tzname) <= {"UTC", "GMT"}
