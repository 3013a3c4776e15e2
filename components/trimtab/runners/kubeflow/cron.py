"""The pipeline file's `schedule` in Kubeflow's spelling."""

import re

_NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_ENDS_ON_SEVEN = re.compile(r"(?:([0-7])-)?7(?:/([1-9]))?")


def kubeflow_cron(schedule: str) -> str:
    """Kubeflow's first field is seconds, so it would read `0 3 * * *` as three minutes past every hour."""
    *fields, weekdays = _NAMED.get(schedule, schedule).split()
    return " ".join(["0", *fields, ",".join(map(_sunday_as_zero, weekdays.split(",")))])


def _sunday_as_zero(days: str) -> str:
    found = _ENDS_ON_SEVEN.fullmatch(days)
    if not found:
        return days
    return ",".join(str(day) for day in sorted({day % 7 for day in range(int(found[1] or 7), 8, int(found[2] or 1))}))
