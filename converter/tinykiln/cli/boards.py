"""`boards` and `setup`."""

from typing import Annotated, Literal

import tinykiln
from tinykiln.cli.command import Subcommand
from tinykiln.cli.console import Console
from tinykiln.cli.options import BOARD
from tinykiln.options import Heading, OneOf, Option

Purpose = Literal["build", "flash", "emulate", "all", "test"]

_ROW = "{name:14} {core:13} {flash:>10} {ram:>10}  {emulator:15} {description}"


def boards(out: Console) -> None:
    """List the built-in boards."""
    from tinykiln.device import emulator_for
    from tinykiln.linking.toolchains import toolchain_for

    rows: list[dict[str, object]] = [
        {
            "name": board.name,
            "core": board.core,
            "flash": board.flash.usable,
            "external_flash": board.external_flash.usable if board.external_flash else 0,
            "ram": board.ram.usable,
            "emulator": emulator_for(board).name,
            "description": board.description,
            "flags": toolchain_for(board).machine_flags(board),
        }
        for board in tinykiln.list_boards()
    ]
    heading: dict[str, object] = {key: key.upper() for key in rows[0]}
    out.report([_ROW.format_map(row) for row in [heading, *rows]], {"boards": rows})


def setup(
    out: Console,
    board: Annotated[str | None, BOARD] = None,
    purpose: Annotated[
        Purpose,
        Option(
            Heading.TARGET,
            OneOf(Purpose),
            "Leave out what this job does not need.",
            flags=("--for",),
        ),
    ] = "all",
) -> None:
    """Install what a board needs, or what every board does."""
    tools = {name: str(path) for name, path in tinykiln.setup(board, purpose).items()}
    out.report([f"{name}: {path}" for name, path in tools.items()], {"tools": tools})


BOARDS = Subcommand(boards)
SETUP = Subcommand(setup)
