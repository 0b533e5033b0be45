"""Boards: one TOML file each, from which everything that is particular to a board derives."""

from tinykiln.targets.board import Board, PlatformIo, Serial
from tinykiln.targets.loading import BoardLike, bare_chip, list_boards, load_board
from tinykiln.targets.memory import Bank, Erasable, ExternalFlash, Memory, describe_span
from tinykiln.targets.sizes import describe_size, parse_size

__all__ = [
    "Bank",
    "Board",
    "BoardLike",
    "Erasable",
    "ExternalFlash",
    "Memory",
    "PlatformIo",
    "Serial",
    "bare_chip",
    "describe_size",
    "describe_span",
    "list_boards",
    "load_board",
    "parse_size",
]
