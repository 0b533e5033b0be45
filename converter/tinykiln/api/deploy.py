"""A model that is running on a board, for as long as a block lasts."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from tinykiln import device, progress
from tinykiln.api.build import DEFAULTS, choose_weight_bits
from tinykiln.api.convert import DataLike, Model, ModelLike, load_model
from tinykiln.api.job import BenchLike, BoardJob
from tinykiln.api.options import BuildOptions
from tinykiln.api.replay import read_replay, save_replay
from tinykiln.conversion.samples import Record, Sample, dequantize, quantized, sample_of
from tinykiln.conversion.samples.dataset import fitted
from tinykiln.conversion.samples.frames import as_frame
from tinykiln.conversion.samples.layout import arranged
from tinykiln.device import Mismatch, Profile, Scorer, Session, Validation
from tinykiln.device.session import InvokeResult
from tinykiln.device.stream import SLIDES, PushedStream, following, with_slides
from tinykiln.engines.row_input import CameraInput
from tinykiln.errors import InputError, TinykilnError
from tinykiln.linking import Budget, hook_shortfall, link, with_hooks, with_long_blocks
from tinykiln.model.graph import Array
from tinykiln.targets import BoardLike
from tinykiln.targets.ports.arduino import Arduino

_log = logging.getLogger(__name__)

Pathlike = str | PathLike[str]

#: By default, as many samples are run as should take this long, within the bounds below.
_SECONDS = 10
_FEWEST_SAMPLES = 2
_MOST_SAMPLES = 32
#: A sample that takes longer than this is the only one.
_LONG_SAMPLE_SECONDS = 30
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
        #: The name of its serial port, which an upload may have changed.
        self.port = session.line_name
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
        self._pushing = session.firmware.library.pushing
        self._stream: PushedStream | None = None
        self._cycles: int | None = None
        self._row_cycles: int | None = None
        self.reset()

    def reset(self) -> None:
        """Clears a recurrent model's state, and drops all that has been pushed."""
        self._session.reset()
        self._stream = None

    def infer(self, *inputs: ArrayLike) -> Array | tuple[Array, ...]:
        """Takes one sample as `--data` would hold it, and gives real values as Keras would.

        A clip or a window of readings is pushed. If the model has state, the values go on from
        those before, and this gives the outputs of the last invoke that they make due.
        """
        graph = self.model.graph
        record = Record.of(graph)
        if self._pushing and isinstance(self._pushing.source, CameraInput):
            return self._real(self._through_camera(self._pushing.source, inputs))
        if record.window is None or self._pushing is None or len(inputs) != 1:
            return self._real(self.invoke(*quantized(self._shaped(inputs), graph, record)))
        values = np.asarray(inputs[0])
        if self._pushing.stride_may_change:
            self.reset()
            values = np.asarray(sample_of(values, graph).raw)
        results = self.push(values)
        if not results:
            raise InputError(
                f"these {values.size:,} values make no invoke due",
                hint="`push` takes any number of them, and gives a list of outputs.",
            )
        return results[-1]

    def push(self, values: ArrayLike) -> list[Array | tuple[Array, ...]]:
        """Pushes any number of raw values, and gives real outputs for each invoke that is due."""
        if self._pushing is None:
            raise InputError(
                f"{self.model.name} takes whole inputs, so nothing can be pushed to it",
                hint="Use `infer`, or make the model with --features, --stride or --row-input.",
            )
        self._stream = self._stream or PushedStream(self._session, self._pushing)
        results = self._stream.push(values)
        if results:
            self._note(results[-1])
        return [self._real(self._outputs(result)) for result in results]

    def invoke(self, *tensors: ArrayLike) -> tuple[Array, ...]:
        """Takes the model's own input tensors and gives its output tensors, converting nothing."""
        graph = self.model.graph
        self._require_no_pushed_values()
        if self.model.camera:
            raise InputError(
                f"{self.model.name} takes a camera's frames, and cannot be given its input tensor",
                hint="Give a frame or a picture to `infer`, or the camera's bytes to `push`.",
            )
        arrays = self._shaped(tensors)
        for array, (name, tensor) in zip(arrays, graph.inputs.items(), strict=True):
            if array.dtype != tensor.dtype:
                raise InputError(f"input '{name}' takes {tensor.dtype}, not {array.dtype}")
        result = self._session.run(arrays, trace=False)
        self._note(result)
        return self._outputs(result)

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

        pushing = self._pushing
        # Random samples are one stream, and so are the steps of a model with state.
        has_separate_windows = pushing and pushing.stride_may_change and model.dataset is not None
        slides = SLIDES if has_separate_windows and not saved else 0

        def source() -> Iterator[Sample]:
            if saved:
                return iter(saved)
            if pushing and slides:
                return with_slides(model.samples(count), pushing)
            return model.samples(count)

        scorer = Scorer(model.graph, None if saved else model.dataset)
        result = device.compare(self._session, source, len(saved) or count + slides, scorer.add)
        result = replace(
            result,
            samples=result.samples - slides,
            emulator=self.emulator,
            accuracy=scorer.accuracy(source),
            raw=pushing.raw_text if pushing else None,
        )
        if result.mismatch:
            result = replace(result, mismatch=self._with_replay(result.mismatch, source, failures))
        else:
            self._time(next(source()))
            result = replace(
                result,
                cycles=self._cycles,
                row_cycles=self._row_cycles,
                cycles_from_micros=self._cycles is not None and self.board.port.times_by_micros,
            )
        self._check_allowance(result.stack_peak)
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
                sample = next(self.model.samples(1))
                counted = self._session.time_steps(sample.inputs, sample.raw)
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
    def row_cycles(self) -> int | None:
        """The cycles of pushing one row of a window. None without a window or a counter."""
        if "row_cycles" not in self.figures and self._pushing and self._pushing.has_window:
            self._time(next(self.model.samples(1)))
            self.reset()
        return self._row_cycles

    @property
    def stack_peak(self) -> int | None:
        """The most stack that the firmware has used since reset, or None if it is not painted."""
        return self._session.stack_peak()

    def _check_allowance(self, stack_peak: int | None) -> None:
        """A framework's stack has no bound, so only a run shows that the gate allowed enough."""
        port = self.board.port
        if not isinstance(port, Arduino) or stack_peak is None:
            return
        allowed = self._session.firmware.stack_bytes
        if port.runtime.thread_stack:
            # The peak is counted from the sketch down, so it could never reach a whole thread's.
            allowed -= port.runtime.thread_entry
        if stack_peak >= allowed:
            _log.warning(
                "the stack reached %s bytes, and the gate allowed %s. Your own firmware will need "
                "more room for it than the report says",
                f"{stack_peak:,}",
                f"{allowed:,}",
            )

    def _require_no_pushed_values(self) -> None:
        if self._stream and self._stream.is_midway:
            raise InputError(
                "whole inputs cannot be given while pushed values wait for their invoke",
                hint="Call `reset` first.",
            )

    def _through_camera(
        self, camera: CameraInput, inputs: tuple[ArrayLike, ...]
    ) -> tuple[Array, ...]:
        self._require_no_pushed_values()
        graph = self.model.graph
        given = list(inputs)
        frame = None
        if len(given) == len(graph.inputs):
            frame = as_frame(np.asarray(given[camera.index]), camera.view, "the frame").ravel()
            given[camera.index] = camera.view.pixels(frame)
        tensors = quantized(self._shaped(tuple(given)), graph, Record.of(graph))
        result = self._session.run(tensors, frame, trace=False)
        self._note(result)
        return self._outputs(result)

    def _outputs(self, result: InvokeResult) -> tuple[Array, ...]:
        return tuple(
            np.frombuffer(data, tensor.dtype).reshape(tensor.shape).copy()
            for data, tensor in zip(result.outputs, self.model.graph.outputs.values(), strict=True)
        )

    def _real(self, outputs: tuple[Array, ...]) -> Array | tuple[Array, ...]:
        real = tuple(map(dequantize, outputs, self.model.graph.outputs.values()))
        return real[0] if len(real) == 1 else real

    def _note(self, result: InvokeResult) -> None:
        self._note_cycles(result.cycles)
        self.figures["stack_peak"] = self._session.stack_peak()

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
        elif seconds_each > _LONG_SAMPLE_SECONDS and not model.graph.has_state:
            count = 1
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
            path = save_replay(history, self.model.graph, folder)
        except TinykilnError as error:
            # The verdict matters more than the file.
            _log.warning("the input that failed was not saved: %s", error.message)
            return mismatch
        return replace(mismatch, replay=path)

    def _time(self, sample: Sample) -> None:
        """Counts the cycles of one invoke from a fresh state, if anything here can."""
        if not self._counts_cycles:
            self._note_cycles(0)
        elif self.emulator is None or self._session.checksum_capacity == 0:
            self._time_on(self._session, sample)
        else:
            # Even an idle hook costs a call, and an emulator can run the gated firmware too.
            gated = with_long_blocks(link(self._session.firmware.library, self.board, checksums=0))
            with device.emulate(gated) as line:
                self._time_on(device.connect(line, gated), sample)

    def _time_on(self, session: Session, sample: Sample) -> None:
        session.reset()
        self._note_cycles(session.run(sample.inputs, sample.raw, trace=False).cycles)
        if self._pushing and self._pushing.has_window:
            # The rows are timed up to the second invoke, since the window slides only from then on.
            later = following(sample, self._pushing)
            cycles = session.run(later.inputs, later.raw, trace=False).push_cycles
            self._row_cycles = round(cycles / self._pushing.stride) or None
            self.figures["row_cycles"] = self._row_cycles

    def _note_cycles(self, count: int) -> None:
        """Firmware that has no counter reports 0."""
        self._cycles = count if self._counts_cycles and count > 0 else None
        self.figures["cycles"] = self._cycles
        if self._cycles is not None and self.board.port.times_by_micros:
            self.figures["cycles_from_micros"] = True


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
    Without `hooks`, the firmware is the very code that the gate measured, and reports on no layer.
    """
    job = BoardJob.of(board, options, port, emulate, probe, bench)
    loaded = choose_weight_bits(model, job.board, data=data, options=options)
    budget, gated = job.build(loaded, on_budget)
    firmware = with_hooks(gated, budget) if hooks else with_long_blocks(gated)
    with job.open(firmware, loaded, program) as line:
        with progress.task(f"Connecting to {line.name}"):
            session = device.connect(line, firmware)
        running = Device(job, loaded, budget, session)
        if hooks and running.hook_shortfall:
            _log.warning(running.hook_shortfall)
        yield running
