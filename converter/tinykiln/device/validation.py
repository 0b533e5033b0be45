"""Holding a device to the host reference: every output byte, and every step's checksum."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import hexdump
import numpy as np

from tinykiln import progress
from tinykiln.device.accuracy import DeviceAccuracy
from tinykiln.device.protocol import checksum
from tinykiln.device.session import Result, Session
from tinykiln.engines import Library
from tinykiln.errors import GateError
from tinykiln.model.graph import Array, Graph, Tensor
from tinykiln.model.reference import Reference

Inputs = Sequence[Array]

_ROW, _ROWS_SHOWN = 16, 4
_CAPTURE_ATTEMPTS = 3


@dataclass(frozen=True)
class Mismatch:
    """The first sample that went wrong, at the first place where it did."""

    #: Its position among the samples that were run, from 0.
    sample: int
    layer: str
    expected: bytes
    #: None if the line lost it, or it came out otherwise when the sample was run to fetch it.
    actual: bytes | None
    #: Whether it was the line.
    lost: bool = False
    #: The file that holds the inputs that lead to it.
    replay: Path | None = None

    @property
    def offsets(self) -> Sequence[int]:
        """Those of the wrong bytes."""
        return _differences(self.expected, self.actual or self.expected)

    def describe(self) -> Iterator[str]:
        if self.lost:
            yield "Its checksum arrived intact and is wrong, but the line lost the bytes behind it."
            return
        if self.actual is None:
            yield "Its bytes changed from run to run: suspect the memory, the clock or the supply."
            return
        offsets = self.offsets
        yield f"{len(offsets):,} of its {len(self.expected):,} bytes differ, from {offsets[0]:#x}"
        start = offsets[0] // _ROW * _ROW
        for side, data in (("host", self.expected), ("device", self.actual)):
            yield f"{side}:"
            for row in range(start, min(start + _ROW * _ROWS_SHOWN, len(data)), _ROW):
                yield f"  {row:08X}: {hexdump.dump(data[row : row + _ROW])}"

    def as_dict(self) -> dict[str, object]:
        return {
            "sample": self.sample,
            "layer": self.layer,
            "offset": next(iter(self.offsets), None),
            "replay": self.replay and str(self.replay),
        }


@dataclass(frozen=True)
class Validation:
    samples: int
    #: The steps whose checksums were compared.
    layers: int
    #: In the outputs of all samples, and in the first layer that differs if it is an inner one.
    wrong_bytes: int
    mismatch: Mismatch | None
    #: The most stack that the firmware has used, where it is painted.
    stack_peak: int | None
    #: What stood in for the board, or None for a real one.
    emulator: str | None = None
    #: Of one invoke without tracing, or None where the emulator does not model time.
    cycles: int | None = None
    #: Of the device's own outputs, if the samples have labels.
    accuracy: DeviceAccuracy | None = None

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
            "wrong_bytes": self.wrong_bytes,
            "mismatch": self.mismatch and self.mismatch.as_dict(),
            "cycles": self.cycles,
            "device_accuracy": self.accuracy and self.accuracy.as_dict(),
            "stack_peak": self.stack_peak,
            "emulated": self.emulator is not None,
            "emulator": self.emulator,
        }


class ValidationError(GateError):
    def __init__(self, mismatch: Mismatch) -> None:
        self.mismatch = mismatch
        replay = f" To run this input again: --replay {mismatch.replay}" if mismatch.replay else ""
        super().__init__(
            f"sample {mismatch.sample} differs from the host reference, first at {mismatch.layer}",
            evidence=mismatch.describe(),
            hint="Flash the board again. If that does not help, the compiled code is at fault."
            + replay,
        )


def compare(
    session: Session,
    samples: Callable[[], Iterable[Inputs]],
    count: int,
    on_outputs: Callable[[Sequence[bytes]], None] = lambda _: None,
) -> Validation:
    """Runs the samples, about `count`, in order from a fresh state. They may be asked for again."""
    library = session.firmware.library
    reference, outputs = Reference(library.graph), library.graph.outputs
    first: tuple[int, Mapping[Tensor, Array], Result] | None = None
    done = wrong_bytes = 0
    session.reset()
    with progress.task("Validating", count) as advance:
        for inputs in samples():
            result, values = session.run(inputs), reference.run(inputs)
            wrong = sum(
                len(_differences(values[tensor].tobytes(), actual))
                for tensor, actual in zip(outputs.values(), result.outputs, strict=True)
            )
            if first is None and (wrong or _first_wrong_step(library, values, result) is not None):
                first = done, values, result
            done, wrong_bytes = done + 1, wrong_bytes + wrong
            on_outputs(result.outputs)
            advance(1)

    mismatch = None
    if first:
        mismatch, inner = _diagnose(session, samples, *first)
        wrong_bytes += len(mismatch.offsets) if inner else 0
    layers = sum(step.tensor is not None for step in library.steps)
    return Validation(done, layers, wrong_bytes, mismatch, session.stack_peak())


def _first_wrong_step(
    library: Library, values: Mapping[Tensor, Array], result: Result
) -> int | None:
    for index, step in enumerate(library.steps):
        expected = step.expected(values)
        if expected is not None and checksum(expected) != result.checksums[index]:
            return index
    return None


def _diagnose(
    session: Session,
    samples: Callable[[], Iterable[Inputs]],
    sample: int,
    values: Mapping[Tensor, Array],
    result: Result,
) -> tuple[Mismatch, bool]:
    """The mismatch, and whether it is in an inner layer."""
    library = session.firmware.library
    outputs = library.graph.outputs
    index = _first_wrong_step(library, values, result)
    if index is None:
        return next(
            (Mismatch(sample, f"output {name}", values[tensor].tobytes(), actual), False)
            for (name, tensor), actual in zip(outputs.items(), result.outputs, strict=True)
            if values[tensor].tobytes() != actual
        )

    # The arena keeps no inner layer, so the sample is run again, after all that led to its state.
    step, start = library.steps[index], 0 if has_state(library.graph) else sample
    expected = step.expected(values) or b""
    with progress.task("Fetching the layer that differs"):
        actual = _capture(
            session, lambda: islice(samples(), start, sample + 1), index, len(expected)
        )
    same_fault = actual is not None and checksum(actual) == result.checksums[index]
    mismatch = Mismatch(sample, step.name, expected, actual if same_fault else None, actual is None)
    return mismatch, step.tensor not in outputs.values()


def _capture(
    session: Session, samples: Callable[[], Iterable[Inputs]], step: int, size: int
) -> bytes | None:
    for _ in range(_CAPTURE_ATTEMPTS):
        session.reset()
        *earlier, last = samples()
        for inputs in earlier:
            session.run(inputs, trace=False)
        result = session.run(last, watch=step)
        if (len(result.watched), checksum(result.watched)) == (size, result.checksums[step]):
            return result.watched
    return None


def has_state(graph: Graph) -> bool:
    tensors = (tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs))
    return any(tensor is not None and tensor.initial is not None for tensor in tensors)


def _differences(expected: bytes, actual: bytes) -> list[int]:
    common = min(len(expected), len(actual))
    left, right = (np.frombuffer(data[:common], np.uint8) for data in (expected, actual))
    unmatched = range(common, max(len(expected), len(actual)))
    return [*np.flatnonzero(left != right).tolist(), *unmatched]
