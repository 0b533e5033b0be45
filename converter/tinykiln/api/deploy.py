"""A model that is running on a board, for as long as a block lasts."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from tinykiln import device, progress
from tinykiln.api.build import DEFAULTS
from tinykiln.api.convert import DataLike, Model, ModelLike, load_model
from tinykiln.api.job import BenchLike, Job
from tinykiln.api.options import BuildOptions
from tinykiln.api.replay import read_replay, save_replay
from tinykiln.conversion.samples import Record, Sample, dequantize, quantized
from tinykiln.conversion.samples.dataset import fitted
from tinykiln.device import Mismatch, Profile, Scorer, Session, Validation
from tinykiln.errors import InputError, TinykilnError
from tinykiln.linking import Budget, hook_shortfall, link, with_hooks
from tinykiln.model.graph import Array
from tinykiln.targets import BoardLike

_log = logging.getLogger(__name__)

Pathlike = str | PathLike[str]

#: By default, as many samples are run as should take this long, within these bounds.
_SECONDS, _FEWEST, _MOST = 10, 2, 32
#: An accuracy needs more of them than a comparison does.
_SECONDS_FOR_ACCURACY = 30


class Device:
    def __init__(self, job: Job, model: Model, budget: Budget, session: Session) -> None:
        self.board, self.model, self.budget = job.board, model, budget
        #: What stands in for the board, or None for a real one.
        self.emulator = job.emulator.name if job.emulator else None
        #: Whether `validate` raises a mismatch, as it does in a test.
        self.strict = False
        #: The latest of each thing that has been measured.
        self.figures: dict[str, object] = {}
        #: What validation loses if the firmware has no room for all its hooks, or else None.
        self.hook_shortfall = hook_shortfall(
            session.checksum_capacity, len(session.firmware.library.steps)
        )
        if self.hook_shortfall:
            _log.warning(self.hook_shortfall)
        self._job, self._session = job, session
        self._cycles: int | None = None
        self.reset()

    def reset(self) -> None:
        """Clears a recurrent model's state."""
        self._session.reset()

    def infer(self, *inputs: ArrayLike) -> Array | tuple[Array, ...]:
        """Takes one sample as `--data` would hold it, and gives real values as Keras would."""
        graph = self.model.graph
        raw = quantized(self._shaped(inputs), graph, Record.of(graph))
        outputs = tuple(map(dequantize, self.invoke(*raw), graph.outputs.values()))
        return outputs[0] if len(outputs) == 1 else outputs

    def invoke(self, *tensors: ArrayLike) -> tuple[Array, ...]:
        """From the model's own input tensors to its output tensors, with nothing converted."""
        graph, arrays = self.model.graph, self._shaped(tensors)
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
        model, count = self._choose(samples, thorough)
        saved = read_replay(replay, model.graph) if replay else []

        def source() -> Iterator[Sample]:
            return iter(saved) if saved else model.samples(count)

        scorer = Scorer(model.graph, None if saved else model.dataset)
        result = device.compare(
            self._session,
            lambda: (sample.inputs for sample in source()),
            len(saved) or count,
            scorer.add,
        )
        result = replace(result, emulator=self.emulator, accuracy=scorer.accuracy(source))
        if result.mismatch:
            result = replace(result, mismatch=self._saved(result.mismatch, source, failures))
        else:
            result = replace(result, cycles=self._time(next(source())))
        self.reset()
        self.figures |= {
            "samples": result.samples,
            "layer_checksums": result.layers,
            "wrong_bytes": result.wrong_bytes,
            "stack_peak": result.stack_peak,
            "accuracy": result.accuracy and result.accuracy.share,
            "replay": result.mismatch and result.mismatch.replay,
        }
        if self.strict:
            result.require()
        return result

    def profile(self) -> Profile:
        """Time, RAM and flash by layer. It leaves a fresh state."""
        counted: tuple[int, ...] = ()
        if self._job.counts_cycles:
            with progress.task("Timing each layer"):
                counted = self._session.time_steps(next(self.model.samples(1)).inputs)
            self.reset()
        return Profile.of(self._session.firmware, counted, self.emulator)

    @property
    def cycles(self) -> int | None:
        """Of the last inference, or of one made for the purpose. None if nothing counts them."""
        if "cycles" not in self.figures:
            self._time(next(self.model.samples(1)))
            self.reset()
        return self._cycles

    @property
    def stack_peak(self) -> int | None:
        """The most that the firmware has used since it started. None if it is not painted."""
        return self._session.stack_peak()

    def _shaped(self, inputs: tuple[ArrayLike, ...]) -> tuple[Array, ...]:
        tensors = self.model.graph.inputs
        if len(inputs) != len(tensors):
            raise InputError(f"the model takes {', '.join(tensors)}, not {len(inputs)} inputs")
        return tuple(
            fitted(np.asarray(value)[None], tensor.shape, f"input '{name}'")[0]
            for value, (name, tensor) in zip(inputs, tensors.items(), strict=True)
        )

    def _choose(self, samples: DataLike | int | None, thorough: bool) -> tuple[Model, int]:
        model, each = self.model, self._session.seconds_per_sample
        if isinstance(samples, int | np.integer):
            check_count(count := int(samples))
            if model.dataset and len(model.dataset) < count:
                _log.warning("the data has only %d samples, not %d", len(model.dataset), count)
        elif samples is not None:
            model = load_model(model, samples)
            count = len(model.dataset or ())
        elif thorough and model.dataset and model.dataset.labels is not None:
            count = max(int(_SECONDS_FOR_ACCURACY / each), _FEWEST)
        else:
            count = int(min(max(_SECONDS / each, _FEWEST), _MOST))
        return model, min(count, len(model.dataset)) if model.dataset else count

    def _saved(
        self, mismatch: Mismatch, source: Callable[[], Iterator[Sample]], folder: Pathlike | None
    ) -> Mismatch:
        start = 0 if device.has_state(self.model.graph) else mismatch.sample
        try:
            path = save_replay(list(islice(source(), start, mismatch.sample + 1)), folder)
        except TinykilnError as error:
            # The verdict matters more than the file.
            _log.warning("the input that failed was not saved: %s", error.message)
            return mismatch
        return replace(mismatch, replay=path)

    def _time(self, sample: Sample) -> int | None:
        if not (self._job.emulator and self._job.counts_cycles):
            return self._note_cycles(self._job.counts_cycles and _cycles(self._session, sample))
        # Even an idle hook costs a call, and another build costs an emulator next to nothing.
        plain = link(self._session.firmware.library, self.board, checksums=0)
        with device.emulate(plain) as line:
            return self._note_cycles(_cycles(device.connect(line, plain), sample))

    def _note_cycles(self, count: int) -> int | None:
        self.figures["cycles"] = self._cycles = count if count and self._job.counts_cycles else None
        return self._cycles


def _cycles(session: Session, sample: Sample) -> int:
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
    on_budget: Callable[[Budget], None] = lambda _: None,
) -> Iterator[Device]:
    """Builds, gates, locks a board and programs it. Over budget raises before it is touched.

    Without `program`, the board must already run this model, built with these options.
    """
    job = Job.of(board, options, port, emulate, probe, bench)
    loaded = load_model(model, data)
    budget, gated = job.build(loaded, on_budget)
    firmware = with_hooks(gated, budget)
    with job.open(firmware, loaded, program) as line:
        with progress.task(f"Connecting to {line.name}"):
            session = device.connect(line, firmware)
        yield Device(job, loaded, budget, session)
