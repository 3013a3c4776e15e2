"""A worker process: `python -m trimtab.training.worker JOB_FOLDER`, with its place in the group in the environment."""

import os
import signal
import sys
import traceback

from trimtab.errors import EXIT_FAILED, TrimtabError, describe
from trimtab.serving.user_code import CODE_FOLDER
from trimtab.store.events import EventWriter
from trimtab.store.location import Location
from trimtab.training.job import Job
from trimtab.workers import heartbeat
from trimtab.workers.process import collect_garbage_less_often, exit_with_parent
from trimtab.workers.protocol import EXIT_PEER_LOST, Place, events_folder


def work(folder: Location, place: Place, events: EventWriter) -> int:
    all_running = heartbeat.follow(folder, place.start) if place.in_pod else None

    import tensorflow as tf

    from trimtab.training.devices import use_device
    from trimtab.training.group import PEER_LOST, Group
    from trimtab.training.loop import TrainingLoop

    job = Job.load(folder)
    if place.threads:
        tf.config.threading.set_intra_op_parallelism_threads(place.threads)
    device = use_device(job.settings.device, place.local_index)
    if all_running:
        # TensorFlow gives up on a peer sooner than a cluster may take to find it a GPU.
        all_running.wait()
        heartbeat.wait_for_names(place.addresses)
    try:
        group = Group(place.addresses, place.index)
        events.emit("ready", device=device, pid=os.getpid())
        with (folder / CODE_FOLDER).on_disk() as code:
            TrainingLoop(job, folder, code, group, events).run()
        # A worker that left early would look dead to one that is still saving.
        group.sum(tf.zeros(1).numpy())
    except PEER_LOST:
        if len(place.addresses) == 1:
            raise
        traceback.print_exc()
        return EXIT_PEER_LOST
    return 0


def main() -> None:
    folder, place = Location.of(sys.argv[1]), Place.from_environment()
    exit_with_parent()
    if place.in_pod:
        # A container's first process ignores a signal that it has no handler for.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    collect_garbage_less_often()
    events = EventWriter(events_folder(folder, place.start), place.index)
    try:
        status = work(folder, place, events)
    except Exception as error:
        traceback.print_exc()
        status = error.exit_status if isinstance(error, TrimtabError) else EXIT_FAILED
        events.emit("error", exit_status=status, message=describe(error))
    sys.stdout.flush()
    sys.stderr.flush()
    # An orderly shutdown of TensorFlow's collectives waits for peers that may be gone.
    os._exit(status)


if __name__ == "__main__":
    main()
