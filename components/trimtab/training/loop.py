"""A worker's part of training every model: rung by rung, wave by wave, epoch by epoch.

TensorFlow keeps some memory for every model that it has compiled. Once that adds up to a tenth of the first wave's
peak, new workers take over between two waves.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

from trimtab.errors import InputError
from trimtab.metrics.scores import LOSSES, rank
from trimtab.serving import Recipe
from trimtab.serving.recipe import load_weights
from trimtab.training.building import running_errors
from trimtab.training.checkpoints import saving
from trimtab.training.checkpoints.files import resume_points
from trimtab.training.devices import memory
from trimtab.training.devices.verdict import require_cudnn
from trimtab.training.halving import survivors
from trimtab.training.job import in_run, path_in_run
from trimtab.training.numerics import health
from trimtab.training.progress import Metrics, Progress
from trimtab.training.signals import Stopped
from trimtab.training.start import score_start
from trimtab.training.strategies.choice import strategy_of
from trimtab.training.strategies.hop import wave_size
from trimtab.training.trainee import Trainee
from trimtab.training.worker_context import WorkerContext

_MOST_COPIED_WEIGHTS = 1 << 24
"""A larger model is not copied before each block, since under Adam a copy takes three times its size. If one goes bad,
new workers train up to it again, with copies."""


class TrainingLoop:
    def __init__(self, context: WorkerContext, code: Path, memory_bytes: int, may_renew: bool = False) -> None:
        """`memory_bytes` is what this worker has in all. `may_renew` if a train step can start new workers."""
        self._growth, self._has_grown = memory.Growth() if may_renew else None, False
        self._context, self._job, self._code, self._may_renew = context, context.job, code, may_renew
        self._strategy = strategy_of(context)
        self._saved = resume_points(context.folder, context.start)
        context.records.update({name: checkpoint.progress() for name, checkpoint in self._saved.items()})
        self._wave_bytes = self._job.settings.wave.bytes or int(context.group.gather([memory_bytes]).min()) // 2
        self._has_told_device, self._built = False, set[tuple[str, str]]()

    def run(self) -> None:
        """Raises `Stopped` after SIGTERM. The results are in the checkpoints.

        Ends with the event `finished`; or `grown`, to have new processes go on from the checkpoints.
        """
        settings, records = self._job.settings, self._context.records
        rungs = settings.halving.rungs(settings.epochs) if settings.halving else []
        running, ends = list(self._job.recipes), [*rungs, settings.epochs]
        if self._job.search_epochs:
            rungs, ends = [], [self._job.search_epochs]
        with tf.device(self._context.device):
            for last_epoch in ends:
                due = [r for r in running if r.name not in records or records[r.name].is_due(last_epoch)]
                if not self._train_in_waves(due, last_epoch):
                    self._context.events.emit("grown")
                    return
                if last_epoch in rungs:
                    running = self._halved(running, last_epoch)
        if self._context.group.index == 0:
            paths = {name: path_in_run(self._context.folder, saved.folder) for name, saved in self._saved.items()}
            self._context.events.emit("finished", checkpoints=paths)

    def _halved(self, running: Sequence[Recipe], epoch: int) -> list[Recipe]:
        """From the records alone, so a resumed run chooses as the first did."""
        assert self._job.settings.halving
        reached = {r.name: record for r in running if (record := self._context.records[r.name]).epoch >= epoch}
        scores = {name: record.validation(epoch) for name, record in reached.items()}
        chosen = survivors(scores, self._job.settings.halving.factor, self._job.metric)
        if self._context.group.index == 0:
            self._context.events.emit(
                "halved", epoch=epoch, kept=sorted(chosen), stopped=sorted(reached.keys() - chosen)
            )
        return [recipe for recipe in running if recipe.name in chosen]

    def _train_in_waves(self, recipes: Sequence[Recipe], last_epoch: int) -> bool:
        """False if it left off between two waves, because memory has grown."""
        replicas, least = len(self._job.replicas_of(0)), self._strategy.least_models
        wave: list[Trainee] = []
        for index, recipe in enumerate(recipes):
            if self._has_grown:
                return False
            # Its size is known only once it is built, so a model that does not fit opens the next wave.
            wave.append(self._trainee(recipe))
            is_too_large = sum(trainee.memory_bytes(replicas) for trainee in wave) > self._wave_bytes
            if is_too_large and min(len(wave) - 1, len(recipes) - index) >= least:
                self._train_wave(wave[:-1], last_epoch)
                del wave[:-1]
                self._release()
            if len(wave) >= wave_size(len(wave) + len(recipes) - index - 1, self._job.settings.wave.models, least):
                self._train_wave(wave, last_epoch)
                wave.clear()
                self._release()
        return True

    def _release(self) -> None:
        memory.release()
        self._has_grown = bool(self._growth and self._context.group.any(self._growth.is_too_much()))

    def _trainee(self, recipe: Recipe) -> Trainee:
        job, context = self._job, self._context
        context.pulse.working(f"building '{recipe.name}' at batch size {job.shard_batch(recipe)}")
        with self._first_worker_first(recipe):
            trainee = Trainee(recipe, job, job.replicas_of(context.group.index), self._code, context.group)
        require_cudnn(context.device, recipe.name, trainee.trainer.operations())
        is_large = trainee.trainer.layout.size > _MOST_COPIED_WEIGHTS
        trainee.keeps_starts = not (is_large and self._may_renew) or recipe.name in job.watched
        if recipe.name in self._saved:
            saving.restore(trainee, self._saved[recipe.name])
        else:
            if recipe.name in job.first_weights:
                self._warm(trainee, job.first_weights[recipe.name])
            trainee.start_alike(context.group)
            if recipe.existing:
                score_start(trainee, context)
        if not self._has_told_device:
            context.events.emit("placed", device=trainee.network.model.weights[0].value.device)
            self._has_told_device = True
        return trainee

    @contextmanager
    def _first_worker_first(self, recipe: Recipe) -> Iterator[None]:
        """What a builder downloads is then in the machine's cache for the others, and no two write it at once."""
        group, is_new = self._context.group, bool(recipe.code) and (recipe.code, recipe.build) not in self._built
        self._built.add((recipe.code, recipe.build))
        if is_new and group.index:
            group.any()
        yield
        if is_new and not group.index:
            group.any()

    def _warm(self, trainee: Trainee, path: str) -> None:
        weights, model = load_weights(in_run(self._context.folder, path).read_bytes()), trainee.network.model
        theirs, ours = ([list(weight.shape) for weight in side] for side in (weights, model.weights))
        if theirs != ours:
            pairs = zip(model.weights, ours, theirs, strict=False)
            odd = (f"{weight.path} has shape {one}, not {other}" for weight, one, other in pairs if one != other)
            raise InputError(
                f"Model '{trainee.name}' cannot take the weights of warm_start: "
                f"{next(odd, f'it has {len(ours)} weights, not {len(theirs)}')}. "
                "Use the earlier model's builder and sizes, or give this model warm_start: false."
            )
        model.set_weights(weights)
        trainee.begin()

    def _train_wave(self, wave: Sequence[Trainee], last_epoch: int) -> None:
        context, begun = self._context, set()
        context.group.any()  # Or a quick worker could replace a hopping model's checkpoint before another has read it.
        with context.signals.unsaved_work():
            while True:
                context.records.update({trainee.name: trainee.progress for trainee in wave})
                if not (due := [trainee for trainee in wave if trainee.progress.is_due(last_epoch)]):
                    break
                for trainee in due:
                    epoch, *within = trainee.progress.position
                    if trainee.callbacks and not any(within) and (trainee.name, epoch) not in begun:
                        begun.add((trainee.name, epoch))
                        with trainee.open_to_callbacks():
                            trainee.callbacks.begin_epoch(epoch)
                if ended := self._strategy.advance(due):
                    self._end_epoch(ended, last_epoch)
        for trainee in wave:
            assert trainee.saved
            self._saved[trainee.name] = trainee.saved

    def _end_epoch(self, trainees: Sequence[Trainee], last_epoch: int) -> None:
        context = self._context
        for trainee in trainees:
            if not self._close_epoch(trainee, last_epoch):
                unsaved = [other for other in trainees if other.saved != context.checkpoint(other)]
                context.save_together(unsaved, last_epoch)
                raise Stopped
        context.save_together(trainees, last_epoch)
        for trainee in trainees if context.group.index == 0 else ():
            context.events.emit("epoch", model=trainee.name, metric=self._job.metric, **trainee.progress.history[-1])

    def _close_epoch(self, trainee: Trainee, last_epoch: int) -> bool:
        """False if SIGTERM cut the validation short."""
        context, progress = self._context, trainee.progress
        epoch, loss = progress.epoch + 1, progress.loss_sum / progress.rows
        is_validated = epoch == last_epoch or epoch % self._job.settings.validate_every == 0
        validation = self._validate(trainee, may_stop=True) if is_validated else {}
        if validation is None:
            return False
        validated, is_best = trainee.result, False
        if trainee.callbacks:
            with trainee.open_to_callbacks():
                trainee.callbacks.end_epoch(epoch - 1, loss, validation)
            is_best = trainee.callbacks.is_best(epoch - 1)
            if context.group.any(trainee.callbacks.want_to_stop):
                progress.status = "stopped early"
            is_changed = context.group.any(trainee.result is not validated)
            if is_changed if validation else is_best or progress.status == "stopped early":
                # The model may end with these weights, so they need a score.
                validation = self._validate(trainee, may_stop=False)
                validated = trainee.result
        if is_best or (validation and not trainee.callbacks.choose_best and self._improves(progress, validation)):
            trainee.best, progress.best_epoch = validated, epoch
        entry = {"epoch": epoch, "rows": progress.rows, "loss": loss, "validation": validation}
        trainee.clock.book(progress)
        progress.history.append({**entry, "seconds": progress.seconds, "seconds_in": progress.seconds_in})
        self._warn(trainee, epoch == last_epoch, is_loaded=bool(validation) and not trainee.callbacks)
        progress.epoch, progress.turn, progress.step = epoch, 0, 0
        progress.rows, progress.loss_sum, progress.seconds, progress.seconds_in = 0, 0.0, 0.0, {}
        return True

    def _improves(self, progress: Progress, validation: Metrics) -> bool:
        ours = rank(validation, self._job.metric)
        if self._job.settings.keep == "last" or ours[0] == len(LOSSES):
            return False
        return not progress.best_epoch or ours < rank(progress.validation(progress.best_epoch), self._job.metric)

    def _warn(self, trainee: Trainee, is_last: bool, is_loaded: bool) -> None:
        """Every worker looks, since any of them may write a hopping model's next checkpoint."""
        context, progress = self._context, trainee.progress
        warnings = health.new_warnings(trainee, context.rows, is_last or progress.status != "training", is_loaded)
        progress.warnings += warnings
        trainee.last_block = ()
        for warning in warnings if context.group.index == 0 else ():
            context.events.emit("warning", model=trainee.name, epoch=warning.epoch, message=warning.message)

    def _validate(self, trainee: Trainee, may_stop: bool) -> Metrics | None:
        context = self._context

        def must_stop() -> bool:
            context.pulse.working(f"validating '{trainee.name}' at batch size {trainee.batch_size}")
            return may_stop and context.signals.must_stop

        with running_errors(trainee.recipe, trainee.batch_size, "in validation"), trainee.clock.timing("validation"):
            smoothed = trainee.smoothed
            trainee.load_result(context.rows, self._job.seed, context.group)
            with trainee.clock.timing("building"):
                trainee.evaluate.trace()
            metrics = trainee.evaluate.together(context.validation, context.group, must_stop)
        if metrics is None:
            trainee.smoothed = smoothed  # A constraint that is applied twice may round in another way.
        return metrics
