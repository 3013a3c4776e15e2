"""Runs Trimtab beside its peers, and writes results.json and chart.png.

Exits with 1 if a target that must hold does not, if contenders delivered different rows, or if one failed.
A peer that misses a turn's deadline is only reported.
"""

import argparse
import importlib
import json
import pkgutil
import platform
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from suite import races as race_modules
from suite import report, results
from suite.processes import CORES, ContenderFailed, MissedDeadline, Processes
from suite.race import ROOT, Race, Turn


def known_races() -> dict[str, Callable[[ExitStack], Race]]:
    names = [f"{race_modules.__name__}.{found.name}" for found in pkgutil.iter_modules(race_modules.__path__)]
    return {name: make for module in map(importlib.import_module, names) for name, make in module.RACES.items()}


def run(race: Race, processes: Processes, turns: int | None = None) -> dict:
    """After a missed deadline the others start again, since one of them may have shared the process that was killed."""
    late: list[str] = []
    while True:
        left = [contender for contender in race.contenders if contender.name not in late]
        try:
            return results.of_race(race, _turns(replace(race, contenders=left), processes, turns), late)
        except MissedDeadline as missed:
            print(f"{missed} missed its deadline, and is left out.", flush=True)
            late.append(str(missed))
            processes.close()


def _turns(race: Race, processes: Processes, turns: int | None) -> dict[str, list[Turn]]:
    """One contender works at a time. Every other turn goes backwards, so that drift favours nobody."""
    taken = {contender.name: [] for contender in race.contenders}
    for turn in range(1 + (turns or race.turns)):
        for contender in race.contenders[:: -1 if turn % 2 else 1]:
            if turn <= (contender.most_turns or turn):
                started = time.monotonic()
                taken[contender.name].append(processes.turn(contender))
                if not turn:
                    print(f"{contender.name}: ready after {time.monotonic() - started:.0f} s", flush=True)
    for contender in race.contenders:
        processes.end(contender)
    return taken


def main() -> None:
    known = known_races()
    parser = argparse.ArgumentParser("make bench", description=__doc__)
    only = f"races whose names start so; the others' results stay in the file. Of: {', '.join(known)}"
    parser.add_argument("--only", metavar="NAME", nargs="+", action="extend", help=only)
    parser.add_argument("--turns", type=int, help="timed turns of each contender, in place of each race's own number")
    parser.add_argument("--output", type=Path, default=ROOT / "build/bench", help="default: build/bench")
    options = parser.parse_args()
    for start in options.only or ():
        if not any(name.startswith(start) for name in known):
            parser.error(f"no race starts with '{start}'. There are: {', '.join(known)}")
    if options.turns is not None and options.turns < 1:
        parser.error("--turns must be at least 1")
    if len(CORES) < 2:
        parser.error("the benchmark needs 2 cores")
    chosen = [name for name in known if name.startswith(tuple(options.only or [""]))]

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that contenders and servers are stopped.
    options.output.mkdir(parents=True, exist_ok=True)
    file, chart = options.output / "results.json", options.output / "chart.png"
    races = json.loads(file.read_text())["races"] if options.only and file.exists() else {}
    with closing(Processes()) as processes:
        for name in chosen:
            print(f"\n{name}", flush=True)
            started = time.monotonic()
            try:
                with ExitStack() as stack:
                    races[name] = run(known[name](stack), processes, options.turns)
                print(report.contenders_table(races[name]))
            except ContenderFailed as failure:
                races[name] = {"error": str(failure), "same_rows": False, "targets": []}
                processes.close()
            races[name] |= {"seconds": time.monotonic() - started, "measured_with": _setting()}
            print(f"{'Failed after' if 'error' in races[name] else 'Took'} {races[name]['seconds']:.0f} s.", flush=True)
            races = {name: races[name] for name in known if name in races}
            file.write_text(json.dumps({"format": 1, "races": races}, indent=1) + "\n")
    report.draw(races, chart)
    print(f"\n{report.targets_table(races)}\n\nWrote {file} and {chart}.")
    sys.exit("\n".join(results.failures({name: races[name] for name in chosen})) or 0)


def _setting() -> dict:
    described = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in described if line.startswith("model name"))
    return {
        "date": time.strftime("%Y-%m-%d"),
        "cpu": next(models, platform.machine()),
        "cores": len(CORES),
        "python": platform.python_version(),
        **{name: version(name) for name in ("trimtab", "pyarrow", "numpy", "tensorflow", "keras", "pyspark")},
    }


if __name__ == "__main__":
    main()
