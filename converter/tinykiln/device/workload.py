"""How long a device should take over a library's work, from which timeouts are set."""

from dataclasses import dataclass

from tinykiln.device.link import Pace
from tinykiln.device.protocol import CHECKSUM_BYTES
from tinykiln.engines import Library, Step

_CYCLES_PER_CHECKSUM_BYTE = 12
#: Enough for flash that is read a bit at a time, at half the core's clock.
_CYCLES_PER_EXTERNAL_BYTE = 16


def _traced_bytes(step: Step) -> int:
    return step.tensor.nbytes if step.tensor else 0


@dataclass(frozen=True)
class Workload:
    """Estimates for firmware that traces every step."""

    library: Library
    pace: Pace

    @property
    def init_seconds(self) -> float:
        """Init takes time only to check the weights in external flash."""
        return self._seconds(self.library.external_bytes * _CYCLES_PER_EXTERNAL_BYTE, ())

    @property
    def invoke_seconds(self) -> float:
        steps = self.library.steps[self.library.pushed_steps :]
        return self._seconds(self.library.rough_cycles, steps)

    def push_seconds(self, values: int) -> float:
        """The time of pushing this many raw values, besides that of sending them."""
        pushing = self.library.pushing
        assert pushing is not None
        if not pushing.has_window:
            # Any row may set off most of the layers.
            return self.invoke_seconds
        row_seconds = self._seconds(pushing.row_cycles, self.library.steps[: pushing.steps])
        return (values // pushing.hop + 1) * row_seconds

    @property
    def sample_seconds(self) -> float:
        """The time of one sample, with that of the line."""
        library = self.library
        sent = [tensor.nbytes for tensor in library.graph.inputs.values()]
        seconds = self.invoke_seconds
        if pushing := library.pushing:
            # A model with state is given a stream, and any other whole inputs.
            is_stream = pushing.has_window and not pushing.stride_may_change
            values = pushing.values_before_invoke(first=not is_stream)
            sent[pushing.input] = values * pushing.raw.itemsize
            if pushing.has_window:
                seconds += self.push_seconds(values)
        received = sum(tensor.nbytes for tensor in library.graph.outputs.values())
        received += CHECKSUM_BYTES * len(library.steps)
        return seconds + (sum(sent) + received) / self.pace.bytes_per_second

    @property
    def most_step_bytes(self) -> int:
        """The most that one step writes for one invoke and the pushes before it."""
        sizes = [_traced_bytes(step) for step in self.library.steps]
        if pushing := self.library.pushing:
            for step in range(pushing.steps):
                sizes[step] *= max(pushing.rows, pushing.stride)
        return max(sizes, default=0)

    def _seconds(self, cycles: int, steps: tuple[Step, ...]) -> float:
        tracing = sum(map(_traced_bytes, steps)) * _CYCLES_PER_CHECKSUM_BYTE
        return (cycles + tracing) / self.pace.cycles_per_second
