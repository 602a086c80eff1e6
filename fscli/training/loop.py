"""The training loop. It knows no method by name.

Every random draw is keyed on the seed and the step, so a checkpoint needs no generator's state,
and a resumed run repeats an uninterrupted one bit for bit.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from fscli.errors import FscliError, NonFiniteError, UsageError
from fscli.images.batches import TrainingImages
from fscli.methods._interface import Method
from fscli.runtime import ranks
from fscli.runtime.cores import CoreWatch
from fscli.runtime.devices import Runtime
from fscli.runtime.memory import is_out_of_memory
from fscli.runtime.progress import Advance, log, track_progress
from fscli.training.checkpoint import Checkpoints, Progress, defer_signals
from fscli.training.fine_tuning import FineTuning
from fscli.training.settings import Training
from fscli.training.stepper import Stepper
from fscli.training.tensorboard import open_epoch_logger

ACCELERATOR_STEPS_BETWEEN_CHECKS = 50

Validate = Callable[[Method], float]


class Trainer:
    def __init__(
        self,
        method: Method,
        images: TrainingImages,
        settings: Training,
        fine_tuning: FineTuning,
        runtime: Runtime,
        directory: Path,
    ) -> None:
        self.method, self.images, self.runtime = method, images, runtime
        self.settings, self.fine_tuning = settings, fine_tuning
        self.sampler = method.sampler()
        self.steps_per_epoch = self.sampler.count_steps(len(images.labels), settings.batch_size)
        self.step_count = settings.epochs * self.steps_per_epoch
        fine_tuning.set_training_mode(method)
        self.stepper = Stepper(method, settings, images, self.step_count, fine_tuning)
        self.checkpoints = Checkpoints(directory, method, self.stepper)
        self.progress = self.checkpoints.restore()
        self._start_time = time.monotonic() - self.progress.seconds
        on_cpu = runtime.device.type == "cpu"
        self._check_interval = 1 if on_cpu else ACCELERATOR_STEPS_BETWEEN_CHECKS
        self._cores = CoreWatch(torch.get_num_threads() if on_cpu else 1)

    def train(self, validate: Validate | None, curve_directory: Path | None = None) -> Progress:
        """On rank 0, the result has the history and the weights to keep."""
        progress, first_epoch = self.progress, len(self.progress.history) + 1
        self._validate = validate if ranks.get_rank() == 0 and self.settings.validations else None
        if progress.step:
            log.info(f"Resuming at step {progress.step:,} of {self.step_count:,}.")
        with (
            self._explain_errors(),
            open_epoch_logger(curve_directory, first_epoch) as log_epoch,
            track_progress("Training", self.step_count, progress.step) as advance,
        ):
            for epoch in range(first_epoch, self.settings.epochs + 1):
                with defer_signals() as signals:
                    self._take_steps(epoch, advance, signals)
                self._finish_epoch(epoch)
                log_epoch(progress.history[-1])
        progress.seconds = time.monotonic() - self._start_time
        return progress

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        settings = self.settings
        try:
            yield
        except NonFiniteError:
            alternative = ", or try --precision fp32" if self.runtime.bf16 else ""
            raise NonFiniteError(
                f"The loss or the features became NaN or infinite in epoch "
                f"{len(self.progress.history) + 1}, so no model was saved. Lower the learning rate "
                f"(--set lr={settings.lr / 10:g}){alternative}."
            ) from None
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise UsageError(
                f"--batch-size {settings.batch_size} leaves batch norm one value per channel on a "
                f"1 × 1 map. Use --batch-size {2 * ranks.get_world_size()} or more."
            ) from None
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            sizes = {"batch_size": settings.batch_size} | self.method.settings.values()
            names = ("batch_size", "ways", "shots", "queries")
            lowerable = [f"{name} (now {sizes[name]})" for name in names if sizes.get(name, 0) > 1]
            raise FscliError(
                f"A training step does not fit in the memory of {self.runtime.device}. With --set, "
                f"lower {' or '.join(lowerable) or 'the size of the backbone'}."
            ) from None

    def _take_steps(self, epoch: int, advance: Advance, signals: list[int]) -> None:
        settings, progress, rank = self.settings, self.progress, ranks.get_rank()
        rng = np.random.default_rng([settings.seed, epoch])
        batches = self.sampler.sample_epoch(rng, self.images.labels, settings.batch_size)
        own = torch.from_numpy(batches[:, rank :: ranks.get_world_size()])
        end = epoch * self.steps_per_epoch
        for indices in own[len(own) - (end - progress.step) :].to(self.images.storage_device):
            if progress.step == self.fine_tuning.count_head_steps(self.step_count):
                self._validate_start()
            self.runtime.reseed(settings.seed, progress.step, rank)
            self.stepper(indices, progress.step)
            progress.step += 1
            advance(1)
            self._cores.check()
            if progress.step == end or progress.step % self._check_interval == 0:
                self._check(epoch, progress.step == end, signals)

    def _check(self, epoch: int, epoch_ended: bool, signals: list[int]) -> None:
        """The one synchronization with the device. All ranks decide alike."""
        # The last update can make the weights infinite without any loss showing it.
        watched = [self.stepper.totals, *(self.method.state_dict().values() if epoch_ended else ())]
        diverged = not torch.stack([values.isfinite().all() for values in watched]).all()
        # A signal ends a validation at once, so the steps before one are saved first.
        validating = epoch_ended and self.settings.validates_after(epoch)
        save = validating or self.checkpoints.should_save(epoch_ended)
        votes = ranks.all_gather((diverged, save, max(signals, default=0)))
        diverged, save, signaled = (max(vote) for vote in zip(*votes, strict=True))
        if diverged:
            raise NonFiniteError
        if save or signaled:
            self.progress.seconds = time.monotonic() - self._start_time
            self.checkpoints.save(self.progress)
        if signaled:
            signals.append(signaled)  # For the ranks that did not receive it themselves.
            raise KeyboardInterrupt

    def _validate_start(self) -> None:
        if self.fine_tuning.validate_start and self.settings.keep == "best" and self._validate:
            accuracy = self._score_candidate(self._validate, epoch=0)
            log.info(f"Starting backbone  val_accuracy {accuracy:.4g}")

    def _finish_epoch(self, epoch: int) -> None:
        settings, progress, stepper = self.settings, self.progress, self.stepper
        totals = torch.stack(ranks.all_gather(stepper.totals.cpu()))
        means = (totals.mean(dim=0) / self.steps_per_epoch).tolist()
        terms = dict(zip(stepper.names, means, strict=True))
        stepper.totals.zero_()
        if settings.validates_after(epoch):
            if self._validate:
                terms["val_accuracy"] = self._score_candidate(self._validate, epoch)
            shown = "  ".join(f"{name} {value:.4g}" for name, value in terms.items())
            log.info(f"Epoch {epoch}/{settings.epochs}  {shown}")
        if epoch == settings.epochs and not progress.kept_weights:
            self._keep_weights(epoch, terms.get("val_accuracy"))
        progress.history.append({"epoch": epoch, **terms})

    def _score_candidate(self, validate: Validate, epoch: int) -> float:
        accuracy = validate(self.method.eval())
        self.fine_tuning.set_training_mode(self.method)
        if self.settings.keep == "best" and accuracy >= (self.progress.kept_accuracy or 0):
            self._keep_weights(epoch, accuracy)
        return accuracy

    def _keep_weights(self, epoch: int, accuracy: float | None) -> None:
        progress, weights = self.progress, self.method.state_dict()
        progress.kept_weights = {name: w.to("cpu", copy=True) for name, w in weights.items()}
        progress.kept_epoch, progress.kept_accuracy = epoch, accuracy
