"""A real worker, which waits for a word before each epoch and says how long the last one took."""

import json
import os
import time
from multiprocessing.connection import Client

from suite.digest import digest
from trimtab.workers.protocol import INDEX_VARIABLE


def main() -> None:
    options = json.loads(os.environ["BENCH_PACE"])
    line = Client(options["address"])
    if options.get("pinned"):
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[int(os.environ[INDEX_VARIABLE])]])

    from trimtab.training import worker
    from trimtab.training.feeding import Feeder
    from trimtab.training.graphs import Graph
    from trimtab.training.numerics import health
    from trimtab.training.strategies import average

    train_epoch, make_block, fed, last = average.Average.advance, Feeder.block, [], {}
    at_blocks, at_epochs, copying = [], [], []
    copy_alone = None

    def timed(check, times):
        def call(*arguments):
            started = time.perf_counter()
            result = check(*arguments)
            times.append(time.perf_counter() - started)
            return result

        return call

    def noting(self, rows, *arguments):
        fed.append({name: values.copy() for name, values in rows.items()})
        return make_block(self, rows, *arguments)

    def paced(strategy, due):
        nonlocal copy_alone
        [trainee] = due
        if last:
            entry = trainee.progress.history[-1]
            last["whole_seconds"] = time.perf_counter() - last.pop("started")
            last.update(epoch=entry["epoch"], rows=entry["rows"], accuracy=entry["validation"]["accuracy"])
            last["seconds_in"] = entry["seconds_in"]
            last["digest"] = digest(fed) if fed else ""
            # The call that checks a block also copies its weights and state out, which training needs anyway.
            for _ in at_blocks:
                copy_alone()
            last["checks_seconds"] = sum(at_blocks) - sum(copying) + sum(at_epochs)
            for noted in (fed, at_blocks, at_epochs, copying):
                noted.clear()
        else:
            trainer = trainee.trainer
            copy_alone = timed(Graph(lambda: (trainer.layout.read(), trainer.state()), []).plain, copying)
            trainer._end, health.new_warnings = timed(trainer._end, at_blocks), timed(health.new_warnings, at_epochs)
            Feeder.block = noting
        line.send(last)
        try:
            line.recv()
        except EOFError:
            os._exit(1)
        last["started"] = time.perf_counter()
        ended = train_epoch(strategy, due)
        last["seconds"] = time.perf_counter() - last["started"]
        Feeder.block = make_block
        return ended

    average.Average.advance = paced
    worker.main()


if __name__ == "__main__":
    main()
