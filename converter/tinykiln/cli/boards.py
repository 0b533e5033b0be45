"""`boards` and `setup`."""

from enum import StrEnum
from typing import Annotated

import typer

import tinykiln
from tinykiln.cli.console import Json, console
from tinykiln.cli.options import OptionalBoard


class Purpose(StrEnum):
    BUILD = "build"
    FLASH = "flash"
    EMULATE = "emulate"
    ALL = "all"
    TEST = "test"


def boards(as_json: Json = False) -> None:
    """List the built-in boards."""
    from tinykiln.linking.toolchains import toolchain_for

    with console(as_json) as out:
        rows: list[dict[str, object]] = [
            {
                "name": board.name,
                "core": board.core,
                "flash": board.flash.usable,
                "ram": board.ram.usable,
                "emulator": board.port.emulator.value,
                "description": board.description,
                "flags": toolchain_for(board).machine_flags(board),
            }
            for board in tinykiln.list_boards()
        ]
        table = "{name:14} {core:13} {flash:>10} {ram:>10}  {emulator:15} {description}"
        heading: dict[str, object] = {key: key.upper() for key in rows[0]}
        out.report((table.format_map(row) for row in [heading, *rows]), {"boards": rows})


def setup(
    board: OptionalBoard = None,
    purpose: Annotated[
        Purpose, typer.Option("--for", help="Leave out what this job does not need.")
    ] = Purpose.ALL,
    as_json: Json = False,
) -> None:
    """Install what a board needs, or what every board does."""
    with console(as_json) as out:
        tools = {name: str(path) for name, path in tinykiln.setup(board, purpose.value).items()}
        out.report((f"{name}: {path}" for name, path in tools.items()), {"tools": tools})
