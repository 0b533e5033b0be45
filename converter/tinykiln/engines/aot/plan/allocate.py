"""A route to a plan: its timing, its rings, and a place for everything."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln.engines.aot.plan.model import Plan, Problem, Slot
from tinykiln.engines.aot.plan.packing import Packing
from tinykiln.engines.aot.plan.scatter import Rows, scatter
from tinykiln.engines.aot.plan.search import Route, Segment
from tinykiln.engines.aot.plan.stream import Ring, Stream
from tinykiln.engines.aot.plan.usage import Block, Range, ranges

#: Plain rings need no tables, so they are kept unless they would add this share to the arena.
_RING_ALLOWANCE = 0.02


def _stream(problem: Problem, segment: Segment) -> Stream:
    """Tasks start as early as they can, unless a later start holds fewer bytes."""

    def starting(starts: Mapping[int, int]) -> Stream:
        stream = Stream(problem)
        for index in range(segment.first, segment.end):
            stream.add(index, segment.options[index - segment.skip], starts.get(index, 0))
        return stream

    starts: dict[int, int] = {}
    best = starting(starts)
    while True:
        for task, start in best.delays():
            if (later := starting(starts | {task: start})).floor < best.floor:
                best, starts[task] = later, start
                break
        else:
            return best


@dataclass(frozen=True)
class _Layout:
    """What is known of a plan before it has offsets."""

    problem: Problem
    segments: Sequence[tuple[Slot, ...]]
    rings: Mapping[int, Ring]
    scattered: frozenset[int]

    def height(self, buffer: int) -> int:
        return self.problem.tasks[self.problem.lifetimes[buffer][0]].height

    def blocks(self) -> tuple[dict[Block, int], dict[Block, tuple[int, int]]]:
        """The size of each block, and its first and last segment."""
        owner = [index for index, segment in enumerate(self.segments) for _ in segment]
        owner += [len(self.segments), -1]
        sizes, spans = {}, {}
        for buffer, (first, last) in enumerate(self.problem.lifetimes):
            block, size = Block("buffer", buffer), self.problem.sizes[buffer]
            if buffer in self.rings:
                size = size // self.height(buffer) * self.rings[buffer].rows
            if buffer in self.problem.inputs:
                size += -size % self.problem.input_line
            sizes[block], spans[block] = (
                size * (buffer not in self.scattered),
                (owner[first], owner[last]),
            )
        for slot in itertools.chain.from_iterable(self.segments):
            own = {"scratch": slot.option.scratch, "sums": self.problem.tasks[slot.task].sums}
            for kind, size in own.items():
                block = Block(kind, slot.task)
                sizes[block], spans[block] = size, (owner[slot.task], owner[slot.task])
        return {block: size for block, size in sizes.items() if size}, spans

    def needs(
        self, index: int, sizes: Mapping[Block, int]
    ) -> tuple[dict[Block, Range], dict[int, Rows]]:
        """What a segment needs of the blocks that have one place, and of those that have none."""
        fixed, loose = {}, {}
        for block, needed in ranges(self.problem, self.segments[index]).items():
            ring = self.rings.get(block.number) if block.kind == "buffer" else None
            if ring and block.number in self.scattered:
                height = self.height(block.number)
                row_bytes = self.problem.sizes[block.number] // height
                loose[block.number] = Rows(needed, height, row_bytes, ring.unit)
            elif ring:
                fixed[block] = Range(0 * needed.low, (needed.low < needed.high) * sizes[block])
            elif block in sizes:
                fixed[block] = needed
        return fixed, loose


def allocate(problem: Problem, route: Route) -> Plan:
    streams = [_stream(problem, segment) for segment in route.segments]
    usage = [s.overlapped_peak if s.follower in route.followers else s.peak for s in route.segments]
    goal = max(usage, default=0)
    scattered = frozenset(
        buffer
        for stream, used in zip(streams, usage, strict=True)
        if used + stream.idle > goal * (1 + _RING_ALLOWANCE)
        for buffer, ring in stream.rings.items()
        if ring.idle
    )
    rings = {buffer: ring for stream in streams for buffer, ring in stream.rings.items()}
    layout = _Layout(problem, [stream.schedule() for stream in streams], rings, scattered)
    sizes, spans = layout.blocks()
    needs = {
        index: layout.needs(index, sizes)
        for index, (first, *others) in enumerate(layout.segments)
        if others or first.option.band < problem.tasks[first.task].height
    }

    packing = Packing(sizes, spans)
    if problem.input_line > 1:
        packing.alignments = {Block("buffer", at): problem.input_line for at in problem.inputs}
    for fixed, _ in needs.values():
        packing.tighten(fixed)
    if problem.separate_edges:
        for a, b in itertools.product(problem.inputs, problem.outputs):
            packing.keep_apart(Block("buffer", a), Block("buffer", b))
    arena, offsets = packing.pack({Block("buffer", buffer) for buffer in route.followers}, goal)

    rows: dict[int, tuple[int, ...]] = {}
    for index, (fixed, loose) in needs.items():
        if loose:
            zero = np.zeros_like(next(iter(fixed.values())).low)
            placed = [
                Range(*(offset + end for end in fixed.get(block, (zero, zero + sizes[block]))))
                for block, offset in offsets.items()
                if spans[block][0] <= index <= spans[block][1]
            ]
            end, found = scatter(loose, placed)
            arena, rows = max(arena, end), rows | found

    def offsets_of(kind: str, count: int) -> tuple[int, ...]:
        return tuple(offsets.get(Block(kind, number), 0) for number in range(count))

    return Plan(
        segments=tuple(layout.segments),
        offsets=offsets_of("buffer", len(problem.sizes)),
        scratch=offsets_of("scratch", len(problem.tasks)),
        sums=offsets_of("sums", len(problem.tasks)),
        rings={buffer: ring.rows for buffer, ring in rings.items() if buffer not in scattered},
        scattered=rows,
        usage=tuple(min(used, arena) for used in usage),
        arena=arena,
        cycles=int(route.cycles),
    )
