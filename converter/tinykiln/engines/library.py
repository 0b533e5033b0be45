"""A compiled model: its C files, and what later stages need to know about them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tinykiln.engines.pushing import Pushing
from tinykiln.model.graph import Array, Graph, Tensor

#: The storage of weights that are not packed.
PLAIN_STORAGE = "8 bits"
#: What init and invoke return if external flash does not hold the library's weights.
STALE_WEIGHTS = 4


def is_packed(storage: str) -> bool:
    return storage not in ("", PLAIN_STORAGE)


@dataclass(frozen=True)
class StepVariant:
    """The way of running a step that the planner chose."""

    #: The name of the kernel's C function, and what sets it apart in a few words.
    function: str
    method: str
    #: Each call covers `band` of the layer's `height` rows.
    band: int
    height: int
    scratch_bytes: int


@dataclass(frozen=True)
class Step:
    """One kernel of the schedule, which may stand for several fused layers."""

    name: str
    #: The bytes of its constants, and the C symbols that hold them.
    flash_bytes: int
    symbols: tuple[str, ...]
    #: The arena bytes in use while it runs.
    ram_bytes: int
    #: The compiler's estimate: for one invoke or, if it is a pushed step, for one row.
    cycles: int
    #: The graph's tensor that its output stands for, if there is one.
    tensor: Tensor | None
    #: The channels of that tensor that it keeps, or None for all.
    channels: tuple[int, ...] | None = None
    #: What it computes, in a few words.
    summary: str = ""
    #: None for an engine that has no variants to choose from.
    variant: StepVariant | None = None
    #: How its weights are stored, in a few words. It is empty for a step that has none.
    storage: str = ""
    #: The bytes of its constants that lie in external flash, which `flash_bytes` leaves out.
    external_bytes: int = 0

    @property
    def is_packed(self) -> bool:
        return is_packed(self.storage)

    def expected(self, values: Mapping[Tensor, Array]) -> bytes | None:
        """What it passes to the trace hook for one invoke and its pushes, given all tensors."""
        if self.tensor is None:
            return None
        value = values[self.tensor]
        return (value if self.channels is None else value[..., list(self.channels)]).tobytes()


@dataclass(frozen=True)
class StepGroup:
    """Steps that take turns on bands of rows, or that share their code as the passes of a loop.

    An `arrival` is the stream that runs as the rows of the first input are pushed.
    """

    kind: Literal["stream", "arrival", "loop"]
    steps: range
    passes: int = 1


@dataclass(frozen=True)
class ArenaBlock:
    """The bytes `span` of the arena, which hold one thing while the `steps` run."""

    #: `input`, `output`, `state`, `tensor`, `rows` of a streamed tensor, `scratch`, or `weights`
    #: that init copies from flash. Pushing keeps a `frame`, a `window` and its `counters`.
    kind: str
    #: The step that writes it, if one alone does. For `weights`, the step that they are for.
    maker: int | None
    span: range
    steps: range


@dataclass(frozen=True)
class Library:
    """A model as C files.

    With `<NAME>_TRACE` defined, its code calls a hook of the firmware's after each band:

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
    #: The share of cycles that fitting the limits added to those of the default plan.
    slowdown: float = 0.0
    arena_alignment: int = 16
    #: The cycles of one invoke, if the engine can estimate them.
    cycles: int | None = None
    #: The planner's own estimate of the kernels' flash, against which it takes a limit.
    planned_flash: int = 0
    groups: tuple[StepGroup, ...] = ()
    blocks: tuple[ArenaBlock, ...] = ()
    #: None unless it has `<name>_push`.
    pushing: Pushing | None = None
    #: The size of its section for external flash, which `<name>_external.c` fills.
    external_bytes: int = 0

    @property
    def pushed_steps(self) -> int:
        """How many of the first steps run for each row that is pushed, and never in an invoke."""
        return self.pushing.steps if self.pushing else 0

    def label(self, step: int) -> str:
        """What a report calls a step. The cycles of a pushed one are not those of an invoke."""
        name = self.steps[step].name
        return f"{name} (each row)" if step < self.pushed_steps else name

    @property
    def rough_cycles(self) -> int:
        """A guess at one invoke's cycles, for a host that must know how long to wait."""
        return sum(step.cycles for step in self.steps[self.pushed_steps :])
