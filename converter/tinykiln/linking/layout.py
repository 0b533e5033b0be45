"""What a board's flash sectors and RAM banks mean for a budget."""

from dataclasses import replace

from tinykiln.linking.budget import Budget, Usage
from tinykiln.targets import Board, Erasable, describe_span


def on_board(budget: Budget, board: Board) -> Budget:
    """Adds the clock, the use of each bank, and the reason for any limit that the layout lowers."""
    flash = replace(budget.flash, reason=_what_it_would_erase(budget.flash, board.flash))
    time = replace(budget.time, clock_hz=board.known_clock_hz)
    budget = replace(budget, flash=flash, time=time)
    if region := board.external_flash:
        usage = budget.external_flash
        usage = replace(usage, reason=_what_it_would_erase(usage, region))
        budget = replace(budget, external_flash=usage, external_region=region)
    return _by_bank(budget, board) if board.ram.banks else budget


def _what_it_would_erase(usage: Usage, flash: Erasable) -> str:
    lost = flash.endangered(max(usage.used, 1))
    # An image that is larger than the chip needs no further reason.
    if not lost or flash.start + usage.used > flash.span.stop:
        return ""
    reason = f"writing it would erase {lost[0]}"
    if flash.sectors:
        reason += f", in the sector {describe_span(flash.sector_at(lost[0].origin))}"
    return reason


def _by_bank(budget: Budget, board: Board) -> Budget:
    other_parts = dict(budget.ram.parts)
    arena_bytes = other_parts.pop("arena")
    other_bytes = sum(other_parts.values())
    first_bank = board.ram.all_banks[0]
    arena_bank = board.ram.arena_bank(arena_bytes, other_bytes)

    banks = {}
    for bank in board.ram.all_banks:
        parts = {}
        if bank == arena_bank:
            parts["arena"] = arena_bytes
        if bank == first_bank:
            parts.update(other_parts)
        banks[bank.name] = Usage(bank.usable, parts)

    ram = budget.ram
    capacity = board.ram.capacity(other_bytes)
    if ram.limit is None or capacity < ram.limit:
        reason = (
            f"the arena must lie within one bank, and the stack and variables in {first_bank.name}"
        )
        ram = replace(ram, limit=capacity, reason=reason)
    return replace(budget, ram=ram, banks=banks)
