"""A model that is running on a board, for as long as a block lasts."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from tinykiln import device, progress
from tinykiln.api.build import DEFAULTS
from tinykiln.api.convert import DataLike, Model, ModelLike, load_model
from tinykiln.api.job import BenchLike, BoardJob
from tinykiln.api.options import BuildOptions
from tinykiln.api.replay import read_replay, save_replay
from tinykiln.conversion.samples import Record, Sample, dequantize, quantized
from tinykiln.conversion.samples.dataset import fitted
from tinykiln.conversion.samples.layout import arranged
from tinykiln.device import Mismatch, Profile, Scorer, Session, Validation
from tinykiln.errors import InputError, TinykilnError
from tinykiln.linking import Budget, hook_shortfall, link, with_hooks
from tinykiln.model.graph import Array
from tinykiln.targets import BoardLike

_log = logging.getLogger(__name__)

Pathlike = str | PathLike[str]

#: By default, as many samples are run as should take this long, within the bounds below.
_SECONDS = 10
_FEWEST_SAMPLES = 2
_MOST_SAMPLES = 32
#: An accuracy needs more of them than a comparison does.
_SECONDS_FOR_ACCURACY = 30


class Device:
    """A board, or its emulator, that is running one model. `deploy` gives one."""

    def __init__(self, job: BoardJob, model: Model, budget: Budget, session: Session) -> None:
        self.board = job.board
        self.model = model
        self.budget = budget
        #: What stands in for the board, or None for a real one.
        self.emulator = job.emulator.name if job.emulator else None
        #: Whether `validate` raises a mismatch, as it does in a test.
        self.strict = False
        #: The latest of each thing that has been measured.
        self.figures: dict[str, object] = {}
        #: What validation loses if the firmware lacks some or all of its hooks, or else None.
        self.hook_shortfall = hook_shortfall(
            session.checksum_capacity, len(session.firmware.library.steps)
        )
        self._counts_cycles = job.counts_cycles
        self._session = session
        self._cycles: int | None = None
        self.reset()

    def reset(self) -> None:
        """Clears a recurrent model's state."""
        self._session.reset()

    def infer(self, *inputs: ArrayLike) -> Array | tuple[Array, ...]:
        """Takes one sample as `--data` would hold it, and gives real values as Keras would."""
        graph = self.model.graph
        raw = quantized(self._shaped(inputs), graph, Record.of(graph))
        outputs = tuple(
            dequantize(values, tensor)
            for values, tensor in zip(self.invoke(*raw), graph.outputs.values(), strict=True)
        )
        return outputs[0] if len(outputs) == 1 else outputs

    def invoke(self, *tensors: ArrayLike) -> tuple[Array, ...]:
        """Takes the model's own input tensors and gives its output tensors, converting nothing."""
        graph = self.model.graph
        arrays = self._shaped(tensors)
        for array, (name, tensor) in zip(arrays, graph.inputs.items(), strict=True):
            if array.dtype != tensor.dtype:
                raise InputError(f"input '{name}' takes {tensor.dtype}, not {array.dtype}")
        result = self._session.run(arrays, trace=False)
        self._note_cycles(result.cycles)
        self.figures["stack_peak"] = self._session.stack_peak()
        return tuple(
            np.frombuffer(data, tensor.dtype).reshape(tensor.shape).copy()
            for data, tensor in zip(result.outputs, graph.outputs.values(), strict=True)
        )

    def validate(
        self,
        samples: DataLike | int | None = None,
        *,
        replay: Pathlike | None = None,
        failures: Pathlike | None = None,
        thorough: bool = True,
    ) -> Validation:
        """Holds the device to the host reference, from a fresh state and back to one.

        `samples` is data, all of which is run, or how many to take of the model's own. Unless it
        is `thorough`, the default is no more for labelled data than for any other. The inputs of
        a mismatch are saved in the folder `failures`, as a file to `replay`.
        """
        model, count = self._choose_samples(samples, thorough)
        saved = read_replay(replay, model.graph) if replay else []

        def source() -> Iterator[Sample]:
            return iter(saved) if saved else model.samples(count)

        scorer = Scorer(model.graph, None if saved else model.dataset)
        result = device.compare(self._session, source, len(saved) or count, scorer.add)
        result = replace(result, emulator=self.emulator, accuracy=scorer.accuracy(source))
        if result.mismatch:
            result = replace(result, mismatch=self._with_replay(result.mismatch, source, failures))
        else:
            result = replace(result, cycles=self._time(next(source())))
        self.reset()
        self.figures |= {
            "samples": result.samples,
            "layer_checksums": result.layers,
            "wrong_bytes": result.wrong_bytes,
            "stack_peak": result.stack_peak,
            "accuracy": result.accuracy.share if result.accuracy else None,
            "replay": result.mismatch.replay if result.mismatch else None,
        }
        if self.strict:
            result.require()
        return result

    def profile(self) -> Profile:
        """Gives time, RAM and flash by layer, and leaves a fresh state."""
        counted: tuple[int, ...] = ()
        if self._counts_cycles:
            with progress.task("Timing each layer"):
                counted = self._session.time_steps(next(self.model.samples(1)).inputs)
            self.reset()
        return Profile.of(self._session.firmware, counted, self.emulator)

    @property
    def cycles(self) -> int | None:
        """The cycles of the last inference, or of one run for this. None if nothing counts them."""
        if "cycles" not in self.figures:
            self._time(next(self.model.samples(1)))
            self.reset()
        return self._cycles

    @property
    def stack_peak(self) -> int | None:
        """The most stack that the firmware has used since reset, or None if it is not painted."""
        return self._session.stack_peak()

    def _shaped(self, inputs: tuple[ArrayLike, ...]) -> tuple[Array, ...]:
        tensors = self.model.graph.inputs
        if len(inputs) != len(tensors):
            raise InputError(f"the model takes {', '.join(tensors)}, not {len(inputs)} inputs")
        layouts = Record.of(self.model.graph).layouts
        shaped = []
        for value, (name, tensor) in zip(inputs, tensors.items(), strict=True):
            batch_of_one = arranged(np.asarray(value)[np.newaxis], name, layouts)
            shaped.append(fitted(batch_of_one, tensor.shape, f"input '{name}'")[0])
        return tuple(shaped)

    def _choose_samples(self, samples: DataLike | int | None, thorough: bool) -> tuple[Model, int]:
        """Returns the model with the data to run, and how many of its samples to take."""
        model = self.model
        seconds_each = self._session.seconds_per_sample
        if isinstance(samples, int | np.integer):
            count = int(samples)
            check_count(count)
            if model.dataset and len(model.dataset) < count:
                _log.warning("the data has only %d samples, not %d", len(model.dataset), count)
        elif samples is not None:
            model = load_model(model, samples)
            count = len(model.dataset) if model.dataset else 0
        elif thorough and model.dataset and model.dataset.labels is not None:
            count = max(int(_SECONDS_FOR_ACCURACY / seconds_each), _FEWEST_SAMPLES)
        else:
            count = min(max(int(_SECONDS / seconds_each), _FEWEST_SAMPLES), _MOST_SAMPLES)
        if model.dataset:
            count = min(count, len(model.dataset))
        return model, count

    def _with_replay(
        self, mismatch: Mismatch, source: Callable[[], Iterator[Sample]], folder: Pathlike | None
    ) -> Mismatch:
        """Saves the samples that lead to a mismatch, and notes in it where they are."""
        history = device.leading_up_to(mismatch.sample, source(), self.model.graph)
        try:
            path = save_replay(history, folder)
        except TinykilnError as error:
            # The verdict matters more than the file.
            _log.warning("the input that failed was not saved: %s", error.message)
            return mismatch
        return replace(mismatch, replay=path)

    def _time(self, sample: Sample) -> int | None:
        """Counts the cycles of one invoke from a fresh state, if anything here can."""
        if not self._counts_cycles:
            return self._note_cycles(0)
        if self.emulator is None or self._session.checksum_capacity == 0:
            return self._note_cycles(_count_cycles(self._session, sample))
        # Even an idle hook costs a call, and an emulator can run the gated firmware beside this.
        gated = link(self._session.firmware.library, self.board, checksums=0)
        with device.emulate(gated) as line:
            return self._note_cycles(_count_cycles(device.connect(line, gated), sample))

    def _note_cycles(self, count: int) -> int | None:
        """Firmware that has no counter reports 0."""
        self._cycles = count if self._counts_cycles and count > 0 else None
        self.figures["cycles"] = self._cycles
        return self._cycles


def _count_cycles(session: Session, sample: Sample) -> int:
    session.reset()
    return session.run(sample.inputs, trace=False).cycles


def check_count(samples: int | None) -> None:
    if samples is not None and samples < 1:
        raise InputError(f"--samples must be at least 1, not {samples}")


@contextmanager
def deploy(
    model: ModelLike,
    board: BoardLike,
    *,
    data: DataLike | None = None,
    options: BuildOptions = DEFAULTS,
    port: str | None = None,
    emulate: bool = False,
    probe: str | None = None,
    bench: BenchLike | None = None,
    program: bool = True,
    hooks: bool = True,
    on_budget: Callable[[Budget], None] = lambda _: None,
) -> Iterator[Device]:
    """Builds, gates, locks a board and programs it. Over budget raises before it is touched.

    Without `program`, the board must already run this model, built with these options.
    Without `hooks`, the firmware is exactly what the gate measured, and reports on no layer.
    """
    job = BoardJob.of(board, options, port, emulate, probe, bench)
    loaded = load_model(model, data)
    budget, gated = job.build(loaded, on_budget)
    firmware = with_hooks(gated, budget) if hooks else gated
    with job.open(firmware, loaded, program) as line:
        with progress.task(f"Connecting to {line.name}"):
            session = device.connect(line, firmware)
        running = Device(job, loaded, budget, session)
        if hooks and running.hook_shortfall:
            _log.warning(running.hook_shortfall)
        yield running
