"""The epochs of training, each of which ends in a checkpoint."""

import hashlib
import io
import logging
import math
import zipfile
from collections.abc import Iterator
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import numpy as np

from tinykiln import progress
from tinykiln.apps.options import TrainOptions
from tinykiln.apps.training import losses
from tinykiln.apps.training.course import Course, Part
from tinykiln.apps.training.options import Epoch
from tinykiln.apps.training.tasks import Labels
from tinykiln.apps.zoo.quiet import keras, tf
from tinykiln.cache import cache_directory
from tinykiln.conversion.samples import Preprocessing
from tinykiln.conversion.sources import digest
from tinykiln.errors import GateError
from tinykiln.files import write_file
from tinykiln.model.graph import Array

_log = logging.getLogger(__name__)

_WEIGHT_DECAY, _RATE_DECAY = 1e-4, 1e-6


class Trainer:
    """The same model, data and options carry on from their checkpoint, to the same weights."""

    def __init__(
        self, model: Any, course: Course, step: Preprocessing, options: TrainOptions
    ) -> None:
        self._model, self._course, self._step, self._options = model, course, step, options
        self._classifies = isinstance(course.task, Labels)
        self._loss = losses.classification(model) if self._classifies else losses.detection
        self._optimizer = _optimizer(options)
        self._optimizer.build(model.trainable_variables)
        self._state = [*model.variables, *self._optimizer.variables]
        self._epochs: list[Epoch] = []
        self._best: list[Array] = model.get_weights()

        # One signature, so that the last and shorter batch does not trace the model again.
        batch = next(self._batches(course.training[:1]))
        signature = [tf.TensorSpec((None, *each.shape[1:]), tf.float32) for each in batch]
        self._learn = tf.function(self._learn_from, signature, autograph=False)
        self._score = tf.function(self._score_on, signature, autograph=False)

    def run(self) -> tuple[Epoch, ...]:
        """Leaves the model as it was at the end of the epoch of most merit."""
        checkpoint, wanted = self._checkpoint(), self._options.epochs
        self._resume(checkpoint)
        while (number := len(self._epochs) + 1) <= wanted:
            epoch = self._epoch(number)
            _log.info(f"epoch {number} of {wanted}: {epoch}")
            if not math.isfinite(epoch.loss + epoch.validation_loss):
                raise GateError(
                    f"training diverged in epoch {number}",
                    hint="Lower --learning-rate, or scale the input with --input-range.",
                )
            if all(epoch.merit > each.merit for each in self._epochs):
                self._best = self._model.get_weights()
            self._epochs.append(epoch)
            self._save(checkpoint)
        self._model.set_weights(self._best)
        return tuple(self._epochs)

    def _epoch(self, number: int) -> Epoch:
        training = self._course.training.shuffled(self._options.seed, number)
        validation, means = self._course.validation, []
        with progress.task(f"Epoch {number}", len(training) + len(validation)) as advance:
            for function, part in ((self._learn, training), (self._score, validation)):
                totals = np.zeros(2)
                for batch in self._batches(part):
                    totals += np.array(function(*batch)) * len(batch[0])
                    advance(len(batch[0]))
                means.append((totals / len(part)).tolist())
        (loss, _), (validation_loss, accuracy) = means
        return Epoch(loss, validation_loss, accuracy if self._classifies else None)

    def _batches(self, part: Part) -> Iterator[list[Array]]:
        for start in range(0, len(part), self._options.batch):
            batch = part[start : start + self._options.batch]
            yield [self._step(batch.raw()), *self._course.task.targets(batch.indices)]

    def _score_on(self, inputs: Any, *targets: Any, training: bool = False) -> tuple[Any, Any]:
        return self._loss(targets, tf.nest.flatten(self._model(inputs, training=training)))

    def _learn_from(self, inputs: Any, *targets: Any) -> tuple[Any, Any]:
        with tf.GradientTape() as tape:
            loss, accuracy = self._score_on(inputs, *targets, training=True)
            penalized = loss + sum(self._model.losses)
        weights = self._model.trainable_variables
        self._optimizer.apply(tape.gradient(penalized, weights), weights)
        return loss, accuracy

    def _checkpoint(self) -> Path:
        """The number of epochs is left out, so that asking for more adds to a finished run."""
        facts = self._course.identity, self._step, replace(self._options, epochs=1)
        key = hashlib.sha256(f"{facts}{self._model.to_json()}{keras.__version__}".encode())
        key.update(digest(code := Path(__file__).parent, sorted(code.glob("*.py"))).encode())
        for weights in self._model.get_weights():
            key.update(weights.tobytes())
        return cache_directory("training") / f"{key.hexdigest()}.npz"

    def _save(self, checkpoint: Path) -> None:
        content, history = io.BytesIO(), np.array([astuple(each) for each in self._epochs], float)
        np.savez(content, history, *(each.numpy() for each in self._state), *self._best)
        write_file(checkpoint, content.getvalue())

    def _resume(self, checkpoint: Path) -> None:
        try:
            with np.load(checkpoint) as archive:
                history, *arrays = archive.values()
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return
        if len(history) > self._options.epochs:
            return
        for variable, values in zip(self._state, arrays, strict=False):
            variable.assign(values)
        self._best = arrays[len(self._state) :]
        self._epochs = [
            Epoch(loss, validation_loss, accuracy if self._classifies else None)
            for loss, validation_loss, accuracy in history.tolist()
        ]
        _log.info(f"carrying on from the checkpoint of epoch {len(history)}")


def _optimizer(options: TrainOptions) -> Any:
    if options.optimizer == "adam":
        return keras.optimizers.Adam(options.learning_rate, weight_decay=_WEIGHT_DECAY)
    decay = keras.optimizers.schedules.InverseTimeDecay(options.learning_rate, 1, _RATE_DECAY)
    return keras.optimizers.SGD(decay)
