"""What a board's sectors and banks mean for a budget."""

from dataclasses import replace

from tinykiln.linking.budget import Budget, Usage
from tinykiln.targets import Board, describe_span


def on_board(budget: Budget, board: Board) -> Budget:
    budget = replace(budget, flash=replace(budget.flash, reason=_protection(budget.flash, board)))
    return _by_bank(budget, board) if board.ram.banks else budget


def _protection(usage: Usage, board: Board) -> str:
    flash = board.flash
    lost = flash.endangered(max(usage.used, 1))
    # What is larger than the chip needs no further reason.
    if not lost or flash.start + usage.used > flash.span.stop:
        return ""
    sector = describe_span(flash.sector_at(lost[0].origin))
    return f"writing it would erase {lost[0]}" + f", in the sector {sector}" * bool(flash.sectors)


def _by_bank(budget: Budget, board: Board) -> Budget:
    others = dict(budget.ram.parts)
    arena, other_bytes = others.pop("arena"), sum(others.values())
    first, holder = board.ram.all_banks[0], board.ram.arena_bank(arena, other_bytes)
    banks = {
        bank.name: Usage(
            bank.usable,
            ({"arena": arena} if bank == holder else {}) | (others if bank == first else {}),
        )
        for bank in board.ram.all_banks
    }
    ram, capacity = budget.ram, board.ram.capacity(other_bytes)
    if ram.limit is None or capacity < ram.limit:
        reason = f"the arena must lie within one bank, and the stack and variables in {first.name}"
        ram = replace(ram, limit=capacity, reason=reason)
    return replace(budget, ram=ram, banks=banks)
