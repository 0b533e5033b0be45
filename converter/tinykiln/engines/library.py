"""A compiled model: its C files, and what later stages need to know about them."""

from collections.abc import Mapping
from dataclasses import dataclass

from tinykiln.model.graph import Array, Graph, Tensor


@dataclass(frozen=True)
class Step:
    """One kernel of the schedule, which may stand for several fused layers."""

    name: str
    #: The bytes of its constants, and the C symbols that hold them.
    flash_bytes: int
    symbols: tuple[str, ...]
    #: The arena bytes in use while it runs.
    ram_bytes: int
    #: The compiler's estimate.
    cycles: int
    #: The graph's tensor that its output stands for, if there is one.
    tensor: Tensor | None
    #: The channels of that tensor that it keeps, or None for all.
    channels: tuple[int, ...] | None = None

    def expected(self, values: Mapping[Tensor, Array]) -> bytes | None:
        """What it passes to the trace hook in one invoke, given the reference's tensors."""
        if self.tensor is None:
            return None
        value = values[self.tensor]
        return (value if self.channels is None else value[..., list(self.channels)]).tobytes()


@dataclass(frozen=True)
class ArenaBlock:
    #: `input`, `output`, `state`, `tensor`, `rows` of a streamed tensor, or `scratch`.
    kind: str
    #: The step that writes it, if one alone does.
    maker: int | None
    span: range
    steps: range


@dataclass(frozen=True)
class Library:
    """With `<NAME>_TRACE` defined, its code calls a hook of the firmware's after each band:

        void <name>_trace(unsigned step, const void *bytes, size_t count);

    `step` indexes `steps`. Steps interleave, but the bytes of each arrive in order.
    """

    name: str
    graph: Graph
    #: File names and their text: `<name>.h`, and `.c` and `.S` files to compile.
    files: Mapping[str, str]
    arena_bytes: int
    stack_bytes: int
    steps: tuple[Step, ...]
    #: The arena of the smallest plan that there is.
    least_arena_bytes: int
    #: The share of cycles that fitting a RAM limit added to those of the default plan.
    slowdown: float = 0.0
    arena_alignment: int = 16
    #: Of one invoke, if the engine can estimate them.
    cycles: int | None = None
    blocks: tuple[ArenaBlock, ...] = ()

    @property
    def rough_cycles(self) -> int:
        """Of one invoke, for a host that must know how long to wait."""
        return sum(step.cycles for step in self.steps)
