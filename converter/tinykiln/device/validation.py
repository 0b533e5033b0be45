"""Holding a device to the host reference: every output byte, and every step's checksum."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import hexdump
import numpy as np

from tinykiln import progress
from tinykiln.conversion.samples import Sample
from tinykiln.device.accuracy import DeviceAccuracy
from tinykiln.device.protocol import NO_STEP, checksum
from tinykiln.device.session import InvokeResult, Session
from tinykiln.engines import Library
from tinykiln.engines.reference import LibraryReference
from tinykiln.errors import GateError
from tinykiln.model.graph import Array, Graph, Tensor

_ROW_BYTES = 16
_ROWS_SHOWN = 4
_CAPTURE_ATTEMPTS = 3


@dataclass(frozen=True)
class Mismatch:
    """The first sample that went wrong, at the first place where it did."""

    #: Its position among the samples that were run, from 0.
    sample: int
    layer: str
    expected: bytes
    #: The device's bytes. None if the line lost them, or if a second run gave different ones.
    actual: bytes | None
    #: Whether the reason for having none is that the line lost them.
    lost: bool = False
    #: The file that holds the inputs that lead to it.
    replay: Path | None = None

    @property
    def offsets(self) -> Sequence[int]:
        """The offsets of the wrong bytes, as far as they are known."""
        return _differences(self.expected, self.actual) if self.actual else []

    def describe(self) -> Iterator[str]:
        if self.lost:
            yield "Its checksum arrived intact and is wrong, but the line lost the bytes behind it."
            return
        if self.actual is None:
            yield "Its bytes changed from run to run: suspect the memory, the clock or the supply."
            return
        offsets = self.offsets
        yield f"{len(offsets):,} of its {len(self.expected):,} bytes differ, from {offsets[0]:#x}"
        start = offsets[0] - offsets[0] % _ROW_BYTES
        for side, data in (("host", self.expected), ("device", self.actual)):
            yield f"{side}:"
            for row in range(start, len(data), _ROW_BYTES)[:_ROWS_SHOWN]:
                yield f"  {row:08X}: {hexdump.dump(data[row : row + _ROW_BYTES])}"

    def as_dict(self) -> dict[str, object]:
        return {
            "sample": self.sample,
            "layer": self.layer,
            "offset": next(iter(self.offsets), None),
            "replay": str(self.replay) if self.replay else None,
        }


@dataclass(frozen=True)
class Validation:
    """What came of comparing a device with the host reference."""

    samples: int
    #: How many layers' checksums were compared for one sample, at most.
    layers: int
    #: The wrong bytes in all samples' outputs, and in the first wrong layer if it is an inner one.
    wrong_bytes: int
    mismatch: Mismatch | None
    #: The most stack that the firmware has used, where it is painted.
    stack_peak: int | None
    #: What stood in for the board, or None for a real one.
    emulator: str | None = None
    #: The cycles of one invoke without tracing, or None where the emulator does not model time.
    cycles: int | None = None
    #: The accuracy of the device's own outputs, if the samples have labels.
    accuracy: DeviceAccuracy | None = None
    #: What was pushed, in words, or None if whole inputs were written.
    raw: str | None = None
    #: For a window, the cycles of pushing one row, where `cycles` is known too.
    row_cycles: int | None = None
    #: Whether the firmware had room for the checksums of all its layers.
    all_layers: bool = True
    #: Whether the cycles are microseconds times the clock, for want of a counter.
    cycles_from_micros: bool = False

    @property
    def passed(self) -> bool:
        return self.mismatch is None

    def require(self) -> None:
        if self.mismatch:
            raise ValidationError(self.mismatch)

    def as_dict(self) -> dict[str, object]:
        return {
            "passed": self.passed,
            "samples": self.samples,
            "layer_checksums": self.layers,
            "all_layers": self.all_layers,
            "wrong_bytes": self.wrong_bytes,
            "mismatch": self.mismatch.as_dict() if self.mismatch else None,
            "cycles": self.cycles,
            "cycles_from_micros": self.cycles_from_micros,
            "raw": self.raw,
            "row_cycles": self.row_cycles,
            "device_accuracy": self.accuracy.as_dict() if self.accuracy else None,
            "stack_peak": self.stack_peak,
            "emulated": self.emulator is not None,
            "emulator": self.emulator,
        }


class ValidationError(GateError):
    def __init__(self, mismatch: Mismatch) -> None:
        self.mismatch = mismatch
        hint = "Flash the board again. If that does not help, the compiled code is at fault."
        if mismatch.replay:
            hint += f" To run this input again: --replay {mismatch.replay}"
        super().__init__(
            f"sample {mismatch.sample} differs from the host reference, first at {mismatch.layer}",
            evidence=mismatch.describe(),
            hint=hint,
        )


class _Failure(NamedTuple):
    """The first sample that went wrong, as it was seen then."""

    sample: int
    #: Every tensor, as the reference computed it.
    values: Mapping[Tensor, Array]
    result: InvokeResult


def compare(
    session: Session,
    samples: Callable[[], Iterable[Sample]],
    count: int,
    on_outputs: Callable[[Sequence[bytes]], None] = lambda _: None,
) -> Validation:
    """Runs about `count` samples in order, each recording from a fresh state.

    After a mismatch, `samples` is called again to run some of them once more.
    Where one invoke cannot trace every step, each sample traces the steps after the last one's.
    """
    library = session.firmware.library
    reference = LibraryReference(library)
    windows = cycle(_trace_windows(session))
    failure = None
    done = 0
    wrong_bytes = 0
    layers = 0
    session.reset()
    with progress.task("Validating", count) as advance:
        for sample in samples():
            if sample.first:
                session.reset()
                reference.reset()
            result = session.run(sample.inputs, sample.raw, first_step=next(windows))
            values = reference.run(sample.inputs, sample.raw)
            wrong = _count_wrong_output_bytes(library, values, result)
            wrong_step = _first_wrong_step(library, values, result)
            if failure is None and (wrong or wrong_step is not None):
                failure = _Failure(done, values, result)
            done += 1
            wrong_bytes += wrong
            compared = [step for step in result.checksums if library.steps[step].tensor]
            layers = max(layers, len(compared))
            on_outputs(result.outputs)
            advance(1)

    mismatch = None
    if failure:
        mismatch, is_inner_layer = _diagnose(session, samples, failure)
        if is_inner_layer:
            wrong_bytes += len(mismatch.offsets)
    all_layers = session.checksum_capacity == len(library.steps)
    return Validation(
        done, layers, wrong_bytes, mismatch, session.stack_peak(), all_layers=all_layers
    )


def _trace_windows(session: Session) -> Sequence[int]:
    """Returns the first step of each run of steps that one invoke can trace."""
    if session.checksum_capacity == 0:
        return [0]
    return range(0, len(session.firmware.library.steps), session.checksum_capacity)


def _count_wrong_output_bytes(
    library: Library, values: Mapping[Tensor, Array], result: InvokeResult
) -> int:
    count = 0
    for tensor, actual in zip(library.graph.outputs.values(), result.outputs, strict=True):
        count += len(_differences(values[tensor].tobytes(), actual))
    return count


def _first_wrong_step(
    library: Library, values: Mapping[Tensor, Array], result: InvokeResult
) -> int | None:
    for index, actual in result.checksums.items():
        expected = library.steps[index].expected(values)
        if expected is not None and checksum(expected) != actual:
            return index
    return None


def _diagnose(
    session: Session, samples: Callable[[], Iterable[Sample]], failure: _Failure
) -> tuple[Mismatch, bool]:
    """Returns the first place where a sample differs, and whether that is an inner layer."""
    library = session.firmware.library
    # The arena keeps no inner layer, so the sample is run again, after all that led to its state.
    history = leading_up_to(failure.sample, samples(), library.graph)

    with progress.task("Fetching the layer that differs"):
        found = _find_wrong_step(session, history, failure)
        if found is None:
            return _first_wrong_output(library, failure), False
        index, wrong_checksum = found
        step = library.steps[index]
        expected = step.expected(failure.values) or b""
        actual = _capture(session, history, index, len(expected))

    lost = actual is None
    if actual is not None and checksum(actual) != wrong_checksum:
        # These bytes are not those of the fault that was seen.
        actual = None
    mismatch = Mismatch(failure.sample, step.name, expected, actual, lost)
    return mismatch, step.tensor not in library.graph.outputs.values()


def _find_wrong_step(
    session: Session, history: Sequence[Sample], failure: _Failure
) -> tuple[int, int] | None:
    """Returns the first step whose checksum is wrong, and that checksum."""
    if session.checksum_capacity == 0:
        return None
    for first_step in _trace_windows(session):
        result = failure.result
        if first_step not in result.checksums:
            result = _run_again(session, history, first_step)
        index = _first_wrong_step(session.firmware.library, failure.values, result)
        if index is not None:
            return index, result.checksums[index]
    return None


def _first_wrong_output(library: Library, failure: _Failure) -> Mismatch:
    outputs = library.graph.outputs.items()
    for (name, tensor), actual in zip(outputs, failure.result.outputs, strict=True):
        expected = failure.values[tensor].tobytes()
        if expected != actual:
            return Mismatch(failure.sample, f"output {name}", expected, actual)
    raise AssertionError("a sample failed, though none of its steps or outputs differs")


def _capture(session: Session, history: Sequence[Sample], step: int, size: int) -> bytes | None:
    """Fetches all that a step writes for the last sample, or None if the line keeps losing it."""
    for _ in range(_CAPTURE_ATTEMPTS):
        result = _run_again(session, history, first_step=step, watch=step)
        if len(result.watched) == size and checksum(result.watched) == result.checksums[step]:
            return result.watched
    return None


def _run_again(
    session: Session, history: Sequence[Sample], first_step: int, watch: int = NO_STEP
) -> InvokeResult:
    """Runs some samples from a fresh state, and traces only the last."""
    session.reset()
    for sample in history[:-1]:
        session.run(sample.inputs, sample.raw, trace=False)
    return session.run(history[-1].inputs, history[-1].raw, first_step=first_step, watch=watch)


def leading_up_to(index: int, samples: Iterable[Sample], graph: Graph) -> list[Sample]:
    """Returns one of the samples, after all those that decide the model's state ahead of it."""
    has_state = _has_state(graph)
    history: list[Sample] = []
    for sample in islice(samples, index + 1):
        # What is pushed adds to the rows that came before it.
        if sample.first or (not has_state and sample.raw is None):
            history.clear()
        history.append(sample)
    return history


def _has_state(graph: Graph) -> bool:
    tensors = (tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs))
    return any(tensor is not None and tensor.initial is not None for tensor in tensors)


def _differences(expected: bytes, actual: bytes) -> list[int]:
    """Returns the offsets at which two strings of bytes differ, or which only one of them has."""
    common = min(len(expected), len(actual))
    left = np.frombuffer(expected[:common], np.uint8)
    right = np.frombuffer(actual[:common], np.uint8)
    unmatched = range(common, max(len(expected), len(actual)))
    return [*np.flatnonzero(left != right).tolist(), *unmatched]
