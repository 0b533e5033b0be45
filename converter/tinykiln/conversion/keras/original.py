"""A Keras model as the quantizer takes it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from tinykiln.conversion.accuracy import Form
from tinykiln.conversion.job import Conversion, Job
from tinykiln.conversion.keras.load import FloatModel, load
from tinykiln.conversion.keras.trace import trace
from tinykiln.conversion.quantize import pipeline
from tinykiln.conversion.quantize.original import FloatInterpreter, Traced, one_at_a_time
from tinykiln.conversion.samples import Shapes
from tinykiln.model.graph import Array

_Call = Callable[[Sequence[Any]], list[Any]]


def convert(job: Job) -> Conversion:
    return pipeline.convert(KerasOriginal(load(job.model)), job)


class KerasOriginal:
    """Its methods are those of `quantize.original.Original`."""

    def __init__(self, model: FloatModel) -> None:
        self._model = model

    @property
    def name(self) -> str:
        return self._model.name

    @property
    def shapes(self) -> Mapping[str, tuple[int | None, ...] | None]:
        return self._model.shapes

    @property
    def logits(self) -> Form | None:
        return self._model.logits

    def trace(self, shapes: Shapes, *, without_leading: bool = False) -> Traced:
        return trace(self._model, shapes, without_leading=without_leading)

    @cached_property
    def _needs_xla(self) -> bool:
        """On a CPU, only XLA has Keras 2's channels-first convolutions."""
        formats = [getattr(layer, "data_format", "") for layer in self._model.layers()]
        return "channels_first" in formats

    @cached_property
    def _compiled(self) -> _Call:
        """It takes a moment to make, and then saves milliseconds on each call."""
        function: _Call = tf.function(self._model.call, jit_compile=self._needs_xla)
        return function

    def _run(self, call: _Call, inputs: Sequence[Array]) -> list[Array]:
        dtypes = self._model.dtypes
        tensors = [tf.cast(batch, dtype) for batch, dtype in zip(inputs, dtypes, strict=True)]
        return [np.asarray(output, np.float32) for output in call(tensors)]

    def predict(self, inputs: Sequence[Array]) -> list[Array]:
        if self._model.batch is None:
            return self._run(self._compiled if self._needs_xla else self._model.call, inputs)
        return one_at_a_time(self, inputs)

    def step(self, inputs: Sequence[Array]) -> list[Array]:
        # A model that takes only one size of batch gets that many copies.
        batches = [np.stack([values] * (self._model.batch or 1)) for values in inputs]
        return [batch[0] for batch in self._run(self._compiled, batches)]

    def reset(self) -> None:
        for layer in self._model.stateful_layers():
            layer.reset_states()

    def interpreter(self, content: bytes) -> FloatInterpreter:
        # A delegate would keep the inner tensors to itself.
        plain = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = tf.lite.Interpreter(
            model_content=content,
            experimental_op_resolver_type=plain,
            experimental_preserve_all_tensors=True,
        )
        interpreter.allocate_tensors()
        ready: FloatInterpreter = interpreter
        return ready
