"""A plan as the blocks of its arena, for people to look at."""

from collections.abc import Iterator

from tinykiln.engines.aot.plan import Plan, Problem
from tinykiln.engines.library import ArenaBlock


def arena_blocks(problem: Problem, plan: Plan) -> Iterator[ArenaBlock]:
    """A block lasts for whole segments, since the steps of one take turns."""
    slots = [slot for segment in plan.segments for slot in segment]
    step_of = {slot.task: step for step, slot in enumerate(slots)}
    together: dict[int, range] = {}
    for segment in plan.segments:
        steps = range(len(together), len(together) + len(segment))
        together |= {slot.task: steps for slot in segment}

    scattered: dict[range, list[tuple[int, int]]] = {}
    for buffer, (first, last) in enumerate(problem.lifetimes):
        start = together[first].start if first in together else 0
        stop = together[last].stop if last in together else len(slots) if last > 0 else 1
        steps, maker, size = range(start, stop), step_of.get(first), problem.sizes[buffer]
        if buffer in plan.scattered:
            rows = plan.scattered[buffer]
            scattered.setdefault(steps, []).extend((at, at + size // len(rows)) for at in rows)
            continue
        kind = "input" if buffer in problem.inputs else "tensor"
        if buffer in plan.rings:
            kind, size = "rows", size // problem.tasks[first].height * plan.rings[buffer]
        elif buffer in problem.state or buffer in problem.outputs:
            kind = "state" if buffer in problem.state else "output"
        offset = plan.offsets[buffer]
        yield ArenaBlock(kind, maker, range(offset, offset + size), steps)

    # The scattered rows of several tensors take turns in the same bytes, so they show as one.
    for steps, places in scattered.items():
        yield from (ArenaBlock("rows", None, span, steps) for span in _joined(places))

    for step, slot in enumerate(slots):
        task = slot.task
        own = (
            (plan.scratch[task], slot.option.scratch),
            (plan.accumulators[task], problem.tasks[task].accumulators),
        )
        for offset, size in own:
            if size:
                yield ArenaBlock("scratch", step, range(offset, offset + size), together[task])


def _joined(places: list[tuple[int, int]]) -> list[range]:
    spans: list[range] = []
    for start, stop in sorted(places):
        if spans and spans[-1].stop >= start:
            spans[-1] = range(spans[-1].start, max(spans[-1].stop, stop))
        else:
            spans.append(range(start, stop))
    return spans
