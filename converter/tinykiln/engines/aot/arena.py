"""Describes a plan as the blocks of its arena, for people to look at."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tinykiln.engines.aot.plan import Plan, Problem
from tinykiln.engines.library import ArenaBlock


def arena_blocks(problem: Problem, plan: Plan) -> Iterator[ArenaBlock]:
    """A block lasts for whole segments, since the steps of one take turns."""
    # For each step, all the steps of its segment.
    segment_of = [
        range(segment[0].task, segment[-1].task + 1) for segment in plan.segments for _ in segment
    ]
    yield from _buffers(problem, plan, segment_of)
    for segment in plan.segments:
        for slot in segment:
            step = slot.task
            scratch = _span(plan.scratch[step], slot.option.scratch)
            accumulators = _span(plan.accumulators[step], problem.tasks[step].accumulators)
            for span in (scratch, accumulators):
                if span:
                    yield ArenaBlock("scratch", step, span, segment_of[step])


def _buffers(problem: Problem, plan: Plan, segment_of: Sequence[range]) -> Iterator[ArenaBlock]:
    last_step = len(segment_of) - 1
    scattered: dict[range, list[range]] = defaultdict(list)
    parts: dict[int, dict[int, range]] = defaultdict(dict)
    for step, task in enumerate(problem.tasks):
        if task.output_part:
            parts[task.output][step] = task.output_part
    for buffer, (first, last) in enumerate(problem.lifetimes):
        writer = first if first >= 0 else None
        steps = range(
            segment_of[max(first, 0)].start, segment_of[min(max(last, 0), last_step)].stop
        )
        size = problem.sizes[buffer]
        if buffer in plan.scattered:
            rows = plan.scattered[buffer]
            scattered[steps] += [_span(offset, size // len(rows)) for offset in rows]
        elif buffer in plan.rings:
            ring_bytes = size // problem.tasks[first].height * plan.rings[buffer]
            yield ArenaBlock("rows", writer, _span(plan.offsets[buffer], ring_bytes), steps)
        elif buffer in parts:
            for step, part in parts[buffer].items():
                span = _span(plan.offsets[buffer] + part.start, len(part))
                yield ArenaBlock(_kind(problem, buffer), step, span, steps)
        else:
            span = _span(plan.offsets[buffer], size)
            yield ArenaBlock(_kind(problem, buffer), writer, span, steps)

    # The scattered rows of several tensors take turns in the same bytes, so they show as one.
    for steps, spans in scattered.items():
        for span in _joined(spans):
            yield ArenaBlock("rows", None, span, steps)


def _kind(problem: Problem, buffer: int) -> str:
    if buffer in problem.state:
        return "state"
    if buffer in problem.outputs:
        return "output"
    return "input" if buffer in problem.inputs else "tensor"


def _span(offset: int, size: int) -> range:
    return range(offset, offset + size)


def _joined(spans: Iterable[range]) -> list[range]:
    """The same bytes, with the spans that touch or overlap made into one."""
    joined: list[range] = []
    for span in sorted(spans, key=lambda each: each.start):
        if joined and joined[-1].stop >= span.start:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, span.stop))
        else:
            joined.append(span)
    return joined
