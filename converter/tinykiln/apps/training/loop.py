"""The epochs of training, each of which ends in a checkpoint."""

import copy
import hashlib
import io
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from tinykiln import progress
from tinykiln.apps.options import TrainOptions
from tinykiln.apps.training import losses
from tinykiln.apps.training.data import Subset, TrainingData
from tinykiln.apps.training.epoch import Epoch
from tinykiln.apps.training.tasks import ClassificationTask
from tinykiln.apps.zoo.quiet import keras, tf
from tinykiln.cache import Cache, cache_key
from tinykiln.conversion.cache import software
from tinykiln.conversion.samples import Preprocessing
from tinykiln.errors import GateError
from tinykiln.model.graph import Array

_log = logging.getLogger(__name__)

#: Epochs that end sooner than this after the last one that was shown are left to --verbose.
_SECONDS_BETWEEN_NOTICES = 10
_WEIGHT_DECAY = 1e-4
_RATE_DECAY = 1e-6


class Trainer:
    """Trains a model. A run that is repeated resumes from its checkpoint, to the same weights."""

    def __init__(
        self, model: Any, data: TrainingData, step: Preprocessing, options: TrainOptions
    ) -> None:
        self._model = model
        self._data = data
        self._step = step
        self._options = options
        self._epoch_count = options.epochs or data.usual_epochs(options.batch)
        self._classifies = isinstance(data.task, ClassificationTask)
        self._loss = losses.classification(model) if self._classifies else losses.detection
        self._optimizer = _optimizer(options)
        self._optimizer.build(model.trainable_variables)
        self._state = [*model.variables, *self._optimizer.variables]
        self._epochs: list[Epoch] = []
        self._best_weights: list[Array] = model.get_weights()
        self._checkpoints = Cache("training")

        # One signature, so that the last and shorter batch does not trace the model again.
        batch = next(self._batches(data.training[:1]))
        signature = [tf.TensorSpec((None, *each.shape[1:]), tf.float32) for each in batch]
        self._train_step = tf.function(self._learn_from, signature, autograph=False)
        self._test_step = tf.function(self._score_on, signature, autograph=False)

    def run(self) -> tuple[Epoch, ...]:
        """Leaves the model as it was at the end of its best epoch."""
        key = self._checkpoint_key()
        self._resume(key)
        next_notice = time.monotonic()
        for number in range(len(self._epochs) + 1, self._epoch_count + 1):
            epoch = self._epoch(number)
            level = logging.DEBUG
            if time.monotonic() >= next_notice or number == self._epoch_count:
                level = logging.INFO
                next_notice = time.monotonic() + _SECONDS_BETWEEN_NOTICES
            _log.log(level, f"epoch {number} of {self._epoch_count}: {epoch}")
            if not math.isfinite(epoch.loss + epoch.validation_loss):
                raise GateError(
                    f"training diverged in epoch {number}",
                    hint="Lower --learning-rate, or scale the input with --input-range.",
                )
            if all(epoch.merit > each.merit for each in self._epochs):
                self._best_weights = self._model.get_weights()
            self._epochs.append(epoch)
            self._save(key)
        self._model.set_weights(self._best_weights)
        return tuple(self._epochs)

    def _epoch(self, number: int) -> Epoch:
        training = self._data.training.shuffled(self._options.seed, number)
        if not self._options.no_augment:
            training = training.varied(self._options.seed, number)
        validation = self._data.validation
        with progress.task(f"Epoch {number}", len(training) + len(validation)) as advance:
            loss, _ = self._pass_over(training, self._train_step, advance)
            validation_loss, accuracy = self._pass_over(validation, self._test_step, advance)
        return Epoch(loss, validation_loss, accuracy if self._classifies else None)

    def _pass_over(self, subset: Subset, step: Any, advance: Callable[[int], None]) -> list[float]:
        """Runs a step on every batch, and returns the mean loss and the accuracy."""
        totals = np.zeros(2)
        for batch in self._batches(subset):
            size = len(batch[0])
            totals += np.array(step(*batch)) * size
            advance(size)
        return [float(total) / len(subset) for total in totals]

    def _batches(self, subset: Subset) -> Iterator[list[Array]]:
        """Each batch is the inputs, followed by the targets for each output."""
        for start in range(0, len(subset), self._options.batch):
            batch = subset[start : start + self._options.batch]
            yield [self._step(batch.raw()), *self._data.task.targets(batch.indices)]

    def _score_on(self, inputs: Any, *targets: Any, training: bool = False) -> tuple[Any, Any]:
        return self._loss(targets, tf.nest.flatten(self._model(inputs, training=training)))

    def _learn_from(self, inputs: Any, *targets: Any) -> tuple[Any, Any]:
        with tf.GradientTape() as tape:
            loss, accuracy = self._score_on(inputs, *targets, training=True)
            penalized = loss + sum(self._model.losses)
        self._update(tape.gradient(penalized, self._model.trainable_variables))
        return loss, accuracy

    def _update(self, gradients: Sequence[Any]) -> None:
        self._optimizer.apply(gradients, self._model.trainable_variables)

    def _checkpoint_key(self) -> str:
        """The number of epochs is left out, so that asking for more adds to a finished run."""
        return cache_key(
            software(),
            self._data.digest,
            self._step,
            ascii(replace(self._options, epochs=1)),
            self._model.to_json(),
            [hashlib.sha256(weights.tobytes()).digest() for weights in self._model.get_weights()],
            _computation(self._train_step),
            _computation(self._test_step),
        )

    def _save(self, key: str) -> None:
        history = np.array([astuple(each) for each in self._epochs], float)
        state = [variable.numpy() for variable in self._state]
        content = io.BytesIO()
        np.savez(content, history, *state, *self._best_weights)
        self._checkpoints.write(key, content.getvalue())

    def _resume(self, key: str) -> None:
        content = self._checkpoints.read(key)
        if content is None:
            return
        with np.load(io.BytesIO(content)) as archive:
            history, *arrays = archive.values()
        if len(history) > self._epoch_count:
            return
        count = len(self._state)
        for variable, values in zip(self._state, arrays[:count], strict=True):
            variable.assign(values)
        self._best_weights = arrays[count:]
        self._epochs = [
            Epoch(loss, validation_loss, accuracy if self._classifies else None)
            for loss, validation_loss, accuracy in history.tolist()
        ]
        _log.info(f"carrying on from the checkpoint of epoch {len(history)}")


def _computation(step: Any) -> str:
    """A digest of the operations that a step traces to, and of the constants that it captures.

    A model's configuration only names its custom layers. This covers what their code does.
    """
    function = step.get_concrete_function()
    graph = function.graph.as_graph_def()
    library = {each.signature.name: each.node_def for each in graph.library.function}
    digest = hashlib.sha256()

    def add(nodes: Any) -> None:
        for original in nodes:
            node = copy.deepcopy(original)
            # Annotations, and the names of loops' bodies, are numbered anew in each trace.
            for name, value in sorted(node.attr.items()):
                if name.startswith("_"):
                    del node.attr[name]
                    continue
                for called in [value.func] if value.HasField("func") else value.list.func:
                    add(library.get(called.name, ()))
                    called.name = ""
            digest.update(node.SerializeToString(deterministic=True))

    add(graph.node)
    for captured in function.captured_inputs:
        if captured.dtype != tf.resource:
            digest.update(tf.io.serialize_tensor(captured).numpy())
    return digest.hexdigest()


def _optimizer(options: TrainOptions) -> Any:
    # Keras would number the name, which is in the traced step and so in the checkpoint's key.
    if options.optimizer == "adam":
        return keras.optimizers.Adam(options.learning_rate, weight_decay=_WEIGHT_DECAY, name="adam")
    decay = keras.optimizers.schedules.InverseTimeDecay(options.learning_rate, 1, _RATE_DECAY)
    return keras.optimizers.SGD(decay, name="sgd")
