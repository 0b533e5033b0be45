"""Loops whose number of passes is known only when a function is called.

Each takes the number of `passes` to expect. That sets its cycles, and leaves its code as it is.
"""

from tinykiln.engines.aot.backends.armv7em.assembler import BasicBlock, Register
from tinykiln.engines.aot.backends.helium.listing import LOOP_COUNTER, Listing

#: What LE takes on the first pass and on leaving, and what a taken branch and its SUBS take.
_LOOP_END_CYCLES = 4
_BRANCH_CYCLES = 4
#: Loops are labelled by their depth, so none has this label.
_EXIT_LABEL = 99


def _loop(body: Listing, ending: tuple[str, ...], cycles: float) -> Listing:
    label = body.depth + 1
    head = BasicBlock("each pass", (), 0, 0, label)
    lines = tuple(line.format(head=f"{label}b") for line in ending)
    end = BasicBlock("the next pass", lines, 0, 4 * len(lines))
    return Listing((head, *body.blocks, end), round(cycles), label)


def _skippable(start: str, loop: Listing) -> Listing:
    entry = BasicBlock("skip a loop of no passes", (f"{start}, {_EXIT_LABEL}f",), 1, 4)
    return Listing((entry,), 1) + loop + Listing((BasicBlock("done", (), 0, 0, _EXIT_LABEL),))


def counted_down(body: Listing, counter: Register, passes: float) -> Listing:
    """Runs the body as often as `counter` says, which must be at least once."""
    if counter is LOOP_COUNTER:
        return _loop(body, ("le      lr, {head}",), passes * body.cycles + _LOOP_END_CYCLES)
    ending = (f"subs.w  {counter.name}, {counter.name}, #1", "bne.w   {head}")
    return _loop(body, ending, passes * (body.cycles + _BRANCH_CYCLES))


def counted_down_or_skipped(body: Listing, passes: float) -> Listing:
    """Runs the body as often as `LOOP_COUNTER` says, which may be never."""
    return _skippable("wls     lr, lr", counted_down(body, LOOP_COUNTER, passes))


def over_values(body: Listing, count: Register, lane_bits: int, passes: float) -> Listing:
    """Runs the body on as many values as `count` says, one vector of them at a time.

    In the last pass, the core leaves out the lanes for which there is no value.
    """
    loop = _loop(body, ("letp    lr, {head}",), passes * body.cycles + _LOOP_END_CYCLES)
    return _skippable(f"wlstp.{lane_bits} lr, {count.name}", loop)
