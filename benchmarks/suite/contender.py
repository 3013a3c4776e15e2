"""A contender's process: it answers each line on standard input with a turn, until that input ends."""

import importlib
import json
import os
from dataclasses import asdict


def main() -> None:
    # Libraries print, and what they start inherits both streams.
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    running = {}
    for request in map(json.loads, requests):
        name, answer = request["name"], None
        if request["ends"]:
            if name in running:
                running.pop(name).close()
        else:
            if name not in running:
                turns = getattr(importlib.import_module(request["module"]), request["function"])
                running[name] = turns(**request["arguments"])
            answer = asdict(next(running[name]))
        print(json.dumps(answer, default=lambda number: number.item()), file=answers, flush=True)


if __name__ == "__main__":
    main()
