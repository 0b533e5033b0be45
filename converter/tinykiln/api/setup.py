"""Installing what boards need."""

import logging
from pathlib import Path
from typing import Literal, get_args

from tinykiln.device import emulator_tools, programmer_tools
from tinykiln.errors import InputError
from tinykiln.linking.toolchains import toolchain_for
from tinykiln.targets import BoardLike, list_boards, load_board
from tinykiln.targets.ports.arduino import Arduino
from tinykiln.tools import catalog, platformio
from tinykiln.tools.install import install
from tinykiln.tools.tool import Tool

_log = logging.getLogger(__name__)

Purpose = Literal["build", "flash", "emulate", "all", "test"]


def setup(board: BoardLike | None = None, purpose: Purpose = "all") -> dict[str, Path]:
    """Installs the tools for one board, or for every board, and returns where each one is.

    What cannot be installed raises a `ToolError` with the command to run. `test` adds the tools of
    this project's own tests.
    """
    if purpose not in get_args(Purpose):
        raise InputError(f"cannot set up for {purpose!r}")
    tools = []
    found = {}
    for target in list_boards() if board is None else [load_board(board)]:
        if isinstance(target.port, Arduino):
            # Loading it installed its platform, and PlatformIO gets the rest as it builds.
            found["PlatformIO"] = platformio.location()
        else:
            tools.append(toolchain_for(target.for_measuring()).compiler)
        if purpose in ("flash", "all", "test"):
            tools += programmer_tools(target)
        if purpose in ("emulate", "all", "test"):
            tools += emulator_tools(target)
    if board is None and purpose == "all":
        # Only the tflm engine needs these, and its errors point to a bare `tinykiln setup`.
        tools += [catalog.ARM_GXX, catalog.HOST_GXX]
    if purpose == "test":
        tools += catalog.FOR_TESTS
    tools = list(dict.fromkeys(tools))
    if purpose in ("all", "test"):
        tools = _obtainable(tools)
    install(tools)
    return found | {tool.name: tool.require() for tool in tools}


def _obtainable(tools: list[Tool]) -> list[Tool]:
    """Leaves out what this computer cannot have, and says so, since the rest is of use alone."""
    kept = []
    for tool in tools:
        if tool.is_published() or tool.works():
            kept.append(tool)
        else:
            _log.warning("%s", tool.not_installed())
    return kept
