"""The device test as plain text for a supplier, who has neither Trimtab nor its docs."""

import platform
import socket
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from trimtab import __version__

_RESULTS = {True: "PASSED", False: "FAILED", None: "INCONCLUSIVE"}
_METHOD = """\
Method: at each stage, memory is filled with each pattern of 64-bit words ({patterns}), and then read back.
With the memory still filled, these float32 operations are compared with float64 on the CPU: {operations}.
Each runs as one batch of 64 rows, and at batch sizes {batch_sizes}. The product is of small whole numbers and must be
exact. The others may differ by 1% of their largest value. Byte offsets are within the fill, not physical."""


def device_report(checks: Sequence[Mapping[str, Any]]) -> str:
    lines = [
        "Device test report",
        "",
        f"Time: {datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        f"Host: {socket.gethostname()}, {platform.platform()}",
        f"Software: Trimtab {__version__}, Python {platform.python_version()}",
        *(f"{check['name']}: {check['message']}" for check in checks if check["name"] in ("tensorflow", "gpus")),
        "To repeat it: trimtab doctor --only device --report FILE",
    ]
    for check in checks:
        if check["name"] == "device":
            lines += ["", f"{_RESULTS[check['passed']]}: {check['message']}"]
            lines += _evidence(check["details"]) if "stages" in check["details"] else []
    return "\n".join(lines) + "\n"


def _evidence(details: Mapping[str, Any]) -> Iterator[str]:
    before, after = details["nvml"]["before"], details["nvml"]["after"]
    if details["pci_bus_id"]:
        yield f"  PCI bus id: {details['pci_bus_id']}"
    for name, value in {**before, **after}.items():
        earlier = f" (before the test: {before[name]})" if before.get(name, value) != value else ""
        yield f"  {name}: {value}{earlier}"
    yield ""
    yield f"  {'stage':>5}  {'MiB filled':>10}  {'largest error':>13}  result"
    for stage in details["stages"]:
        result = "FAULT" if stage["faults"] else "right" if stage["is_complete"] else "out of memory"
        mebibytes = stage["filled_bytes"] / 2**20
        yield f"  {stage['fraction']:>5.0%}  {mebibytes:>10,.0f}  {stage['largest_error']:>13.1e}  {result}"
        yield from (f"         - {fault['evidence']}" for fault in stage["faults"])
    yield ""
    listed = {name: ", ".join(map(str, details["plan"][name])) for name in ("patterns", "operations", "batch_sizes")}
    yield from textwrap.wrap(_METHOD.format(**listed), 100, initial_indent="  ", subsequent_indent="  ")
