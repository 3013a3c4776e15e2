"""A worker process: `python -m trimtab.training.worker JOB_FOLDER`, with its place in the group in the environment."""

import os
import signal
import sys
import traceback

from trimtab.errors import EXIT_FAILED, TrimtabError, describe
from trimtab.process.launching import collect_garbage_less_often, exit_with_parent
from trimtab.serving.user_code import CODE_FOLDER
from trimtab.store.events import EventWriter
from trimtab.store.location import Location
from trimtab.training.checkpoints.files import Damaged
from trimtab.training.job import Job
from trimtab.training.signals import Stopped
from trimtab.workers.kubernetes import heartbeat, links
from trimtab.workers.liveness import Pulse
from trimtab.workers.protocol import EXIT_PEER_LOST, EXIT_STOPPED, Place, events_folder


def work(folder: Location, place: Place, events: EventWriter) -> int:
    pulse = Pulse(events_folder(folder, place.start), place.index)
    pulse.start()
    all_running = heartbeat.follow(folder, place.start) if place.in_pod else None

    import tensorflow as tf

    from trimtab.training.devices import memory
    from trimtab.training.devices.choice import device_bytes, use_device
    from trimtab.training.devices.verdict import require_sound
    from trimtab.training.group import PEER_LOST, Group
    from trimtab.training.loop import TrainingLoop
    from trimtab.training.trainee import StartNotKept
    from trimtab.training.worker_context import WorkerContext

    job = Job.load(folder)
    if place.threads:
        tf.config.threading.set_intra_op_parallelism_threads(place.threads)
    device = use_device(job.settings.device, place.local_index, job.settings.gpu_memory_mb)
    if all_running:
        # TensorFlow gives up on a peer sooner than a cluster may take to find it a GPU.
        all_running.wait()
        links.watch_links(heartbeat.wait_for_names(place.addresses), pulse)
    try:
        group = Group.join(place)
        require_sound(device)
        events.emit("ready", device=device.description, pid=os.getpid())
        context = WorkerContext(job, folder, place.start, group, events, pulse, device.name)
        share = memory.host_bytes() // place.local_workers
        share = min(share, device_bytes(device)) if job.settings.device == "gpu" else share
        with (folder / CODE_FOLDER).on_disk() as code:
            TrainingLoop(context, code, share, may_renew=True).run()
        events.emit("memory", peak_bytes=memory.peak_bytes())
        # A worker that left early would look dead to one that is still saving.
        group.any()
    except Stopped:
        return EXIT_STOPPED if context.signals.must_stop else EXIT_PEER_LOST
    except StartNotKept as lost:
        events.emit("watch", model=lost.args[0], epoch=lost.args[1])
        return EXIT_FAILED
    except Damaged:
        # Not this worker's fault: the train step chooses another checkpoint for the next start.
        traceback.print_exc()
        return EXIT_FAILED
    except PEER_LOST as error:
        if isinstance(error, tf.errors.OpError) and len(place.addresses) < 2:  # With no server, it is the model's own.
            raise
        traceback.print_exc()
        return EXIT_PEER_LOST
    return 0


def main() -> None:
    folder, place = Location.of(sys.argv[1]), Place.from_environment()
    exit_with_parent()
    if place.in_pod:
        # A container's first process ignores a signal that it has no handler for.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(EXIT_STOPPED))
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
