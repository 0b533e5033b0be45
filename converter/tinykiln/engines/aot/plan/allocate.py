"""Turns a partition into a plan: its timing, its rings, and a place for everything."""

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import round_up
from tinykiln.engines.aot.plan.liveness import Allocation, LiveBytes, live_bytes
from tinykiln.engines.aot.plan.model import Lifetime, Plan, Problem, Slot
from tinykiln.engines.aot.plan.packing import Packer, Packing
from tinykiln.engines.aot.plan.scatter import ScatteredBuffer, scatter
from tinykiln.engines.aot.plan.search import Partition, Segment
from tinykiln.engines.aot.plan.segment import MOST_SCATTERED_ROWS, Ring, SegmentBuilder

#: Plain rings need no tables, so they are kept unless they would add this share to the arena.
_RING_ALLOWANCE = 0.02
#: A tight placement scatters every ring of the segments that take more than this share of the most.
_TIGHT_SHARE = 0.8
#: It packs towards an upper end that is each of these shares of the way from what the other
#: segments need to what a plain packing took. Scattered rows fit best if that end is near theirs.
_TOP_SHARES = (0, 0.7)
#: Scratch that takes more than this share of the data cache competes with the weights for it.
_CROWDING_SHARE = 0.5
#: How often such a kernel misses in RAM for each cycle of its own, as on the modelled STM32F746.
_CROWDED_MISSES = 0.065


def allocate(
    problem: Problem, partition: Partition, spare_share: float = 0.0, tight: bool = False
) -> Plan:
    """The arena may grow by `spare_share`, if that moves scratch into the fast part of RAM.

    A `tight` placement takes longer to find and more tables in flash, and often less RAM.
    """
    builders = [_timed(problem, segment) for segment in partition.segments]
    usage = [
        segment.in_place_peak if segment.in_place_output in partition.in_place else segment.peak
        for segment in partition.segments
    ]
    goal = max(usage, default=0)

    rings: dict[int, Ring] = {}
    to_scatter: set[int] = set()
    for builder, used in zip(builders, usage, strict=True):
        rings |= builder.rings
        if tight and used + builder.idle > goal * _TIGHT_SHARE:
            to_scatter.update(
                buffer
                for buffer in builder.rings
                if _height(problem, buffer) <= MOST_SCATTERED_ROWS
            )
        elif used + builder.idle > goal * (1 + _RING_ALLOWANCE):
            to_scatter.update(buffer for buffer, ring in builder.rings.items() if ring.idle)

    segments = tuple(builder.timing() for builder in builders)
    placer = _Placer(problem, segments, rings, to_scatter, tight)
    placement = placer.place(partition.in_place, goal, scratch_first=False)
    if placement.stalls:
        other = placer.place(partition.in_place, goal, scratch_first=True)
        if other.stalls < placement.stalls and other.arena <= placement.arena * (1 + spare_share):
            placement = other
    if tight:
        # The estimates of the segments that are scattered are too high to aim at.
        firm = [
            used
            for builder, used in zip(builders, usage, strict=True)
            if to_scatter.isdisjoint(builder.rings)
        ]
        least = max(firm, default=goal)
        room = max(placement.arena - least, 0)
        for top in sorted({least + int(share * room) for share in _TOP_SHARES}):
            other = placer.place_from_both_ends(top)
            placement = min(placement, other, key=lambda each: each.arena)
    scattered = placement.scattered
    arena = placement.arena

    def offset(allocation: Allocation) -> int:
        return placement.offsets.get(allocation, 0)

    tasks = range(len(problem.tasks))
    return Plan(
        segments=segments,
        offsets=tuple(offset(Allocation("buffer", each)) for each in range(len(problem.sizes))),
        scratch=tuple(offset(Allocation("scratch", task)) for task in tasks),
        accumulators=tuple(offset(Allocation("accumulators", task)) for task in tasks),
        rings={buffer: ring.rows for buffer, ring in rings.items() if buffer not in scattered},
        scattered=scattered,
        usage=tuple(min(used, arena) for used in usage),
        arena=arena,
        cycles=partition.cycles + placement.stalls,
        flash=partition.flash,
    )


def _height(problem: Problem, buffer: int) -> int:
    writer = problem.lifetimes[buffer].first
    return problem.tasks[writer].height


def _timed(problem: Problem, segment: Segment) -> SegmentBuilder:
    """Tasks start as early as they can, unless a later start holds fewer bytes."""

    def starting_at(starts: Mapping[int, int]) -> SegmentBuilder:
        builder = SegmentBuilder(problem)
        for index, option in enumerate(segment.options, segment.first):
            builder.add(index, option, not_before=starts.get(index, 0))
        return builder

    starts: dict[int, int] = {}
    best = starting_at(starts)
    improved = True
    while improved:
        improved = False
        for task, start in best.possible_delays():
            later = starting_at(starts | {task: start})
            if later.floor < best.floor:
                best = later
                starts[task] = start
                improved = True
                break
    return best


class _SegmentLiveness(NamedTuple):
    """What is live in one segment, of the things that have one place and of those with none."""

    fixed: dict[Allocation, LiveBytes]
    scattered: dict[int, ScatteredBuffer]


class _Placement(NamedTuple):
    offsets: dict[Allocation, int]
    #: The offset of each row of the buffers that have no one place.
    scattered: dict[int, tuple[int, ...]]
    arena: int
    #: The cycles that kernels lose because their scratch is in slow RAM.
    stalls: int


class _Placer:
    """Finds the offsets of a plan whose timing is settled."""

    def __init__(
        self,
        problem: Problem,
        segments: Sequence[tuple[Slot, ...]],
        rings: Mapping[int, Ring],
        to_scatter: set[int],
        tight: bool,
    ) -> None:
        self._tight = tight
        self._problem = problem
        self._rings = rings
        self._to_scatter = to_scatter
        #: The size and the lifetime, in segments, of each allocation that has one place.
        self._sizes: dict[Allocation, int] = {}
        self._lifetimes: dict[Allocation, Lifetime] = {}
        self._add_allocations(segments)
        #: The scratch that would crowd the cache, and the option that works in it.
        self._large_scratch = {
            Allocation("scratch", slot.task): slot.option
            for slot in itertools.chain.from_iterable(segments)
            if slot.option.scratch > problem.slow_ram.cache_bytes * _CROWDING_SHARE
        }
        #: During a segment of one call, all that it touches is live, so those are left out.
        self._liveness = {
            index: self._liveness_of(segment)
            for index, segment in enumerate(segments)
            if len(segment) > 1 or segment[0].option.band < problem.tasks[segment[0].task].height
        }

    def place(self, in_place: frozenset[int], goal: int, scratch_first: bool) -> _Placement:
        made_in_place = {Allocation("buffer", buffer) for buffer in in_place}
        lowest = self._large_scratch if scratch_first else ()
        return self._with_scattered(self._packer.pack(made_in_place, goal, lowest))

    def place_from_both_ends(self, goal: int) -> _Placement:
        return self._with_scattered(self._packer.pack_from_both_ends(goal))

    def _with_scattered(self, packing: Packing) -> _Placement:
        scattered = self._scatter_around(packing.offsets)
        arena = packing.size
        for buffer, rows in scattered.items():
            arena = max(arena, max(rows) + self._problem.sizes[buffer] // len(rows))
        return _Placement(packing.offsets, scattered, arena, self._slow_scratch_cycles(packing))

    @cached_property
    def _packer(self) -> Packer:
        problem = self._problem
        inputs = [Allocation("buffer", buffer) for buffer in problem.inputs]
        outputs = [Allocation("buffer", buffer) for buffer in problem.outputs]
        alignments = dict.fromkeys(inputs, problem.input_line) if problem.input_line > 1 else {}
        packer = Packer(self._sizes, self._lifetimes, alignments)
        for liveness in self._liveness.values():
            packer.tighten(liveness.fixed)
        if problem.separate_edges:
            for given, result in itertools.product(inputs, outputs):
                packer.keep_apart(given, result)
        return packer

    def _slow_scratch_cycles(self, packing: Packing) -> int:
        """What it costs that kernels read large scratch over and over from RAM that stalls."""
        slow_ram = self._problem.slow_ram
        cycles = 0.0
        for allocation, option in self._large_scratch.items():
            slow_bytes = packing.offsets[allocation] + option.scratch - slow_ram.start
            if slow_bytes > slow_ram.cache_bytes * _CROWDING_SHARE:
                cycles += option.cycles * _CROWDED_MISSES * slow_ram.miss_cycles
        return round(cycles)

    def _scatter_around(self, offsets: Mapping[Allocation, int]) -> dict[int, tuple[int, ...]]:
        """Gives the offset of each row of each scattered buffer."""
        rows: dict[int, tuple[int, ...]] = {}
        for index, liveness in self._liveness.items():
            if not liveness.scattered:
                continue
            zero = np.zeros_like(next(iter(liveness.scattered.values())).live.low)
            taken = []
            for allocation, offset in offsets.items():
                lifetime = self._lifetimes[allocation]
                if lifetime.first <= index <= lifetime.last:
                    untouched = LiveBytes(zero, zero + self._sizes[allocation])
                    taken.append(liveness.fixed.get(allocation, untouched).moved(offset))
            rows |= scatter(liveness.scattered, taken, self._tight)
        return rows

    def _buffer_bytes(self, buffer: int) -> int:
        size = self._problem.sizes[buffer]
        if buffer in self._to_scatter:
            return 0
        if buffer in self._rings:
            return size // _height(self._problem, buffer) * self._rings[buffer].rows
        if buffer in self._problem.inputs:
            return round_up(size, self._problem.input_line)
        return size

    def _add_allocations(self, segments: Sequence[tuple[Slot, ...]]) -> None:
        problem = self._problem
        segment_of = {-1: -1, len(problem.tasks): len(segments)}
        for index, segment in enumerate(segments):
            segment_of.update((slot.task, index) for slot in segment)

        def add(allocation: Allocation, size: int, tasks: Lifetime) -> None:
            if size:
                self._sizes[allocation] = size
                self._lifetimes[allocation] = Lifetime(
                    segment_of[tasks.first], segment_of[tasks.last]
                )

        for buffer, lifetime in enumerate(problem.lifetimes):
            add(Allocation("buffer", buffer), self._buffer_bytes(buffer), lifetime)
        for slot in itertools.chain.from_iterable(segments):
            lifetime = Lifetime(slot.task, slot.task)
            accumulators = problem.tasks[slot.task].accumulators
            add(Allocation("scratch", slot.task), slot.option.scratch, lifetime)
            add(Allocation("accumulators", slot.task), accumulators, lifetime)

    def _liveness_of(self, segment: tuple[Slot, ...]) -> _SegmentLiveness:
        liveness = _SegmentLiveness({}, {})
        for allocation, live in live_bytes(self._problem, segment).items():
            buffer = allocation.number
            ring = self._rings.get(buffer) if allocation.kind == "buffer" else None
            if ring and buffer in self._to_scatter:
                height = _height(self._problem, buffer)
                row_bytes = self._problem.sizes[buffer] // height
                liveness.scattered[buffer] = ScatteredBuffer(live, height, row_bytes, ring.unit)
            elif ring:
                # Its rows go round, so while any of them is live, the whole ring is.
                high = np.where(live.any_live, self._sizes[allocation], 0)
                liveness.fixed[allocation] = LiveBytes(np.zeros_like(high), high)
            elif allocation in self._sizes:
                liveness.fixed[allocation] = live
        return liveness
