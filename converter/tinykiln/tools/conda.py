"""Installing a conda-forge package in a folder of our own, which needs no root."""

import asyncio
import logging
import os
import shutil

from filelock import FileLock

from tinykiln import progress
from tinykiln.errors import ToolError
from tinykiln.tools.tool import Tool

_log = logging.getLogger(__name__)


def install(tool: Tool) -> None:
    _log.info("Installing %s from conda-forge into %s", tool.name, tool.prefix)
    try:
        tool.prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(tool.prefix.with_suffix(".lock")), progress.task(f"Installing {tool.name}"):
            if not tool.works():
                asyncio.run(_install(tool))
    except Exception as error:  # rattler's errors share no base class
        raise ToolError(
            f"cannot install {tool.name} from conda-forge",
            evidence=str(error).splitlines()[:10],
            hint=f"Check the network, or install it yourself with `{tool.program}` on PATH.",
        ) from error


def environment(tool: Tool) -> dict[str, str]:
    """Returns the environment to run a tool in. For our own copy, it is as conda would set it."""
    if not tool.require().is_relative_to(tool.prefix):
        return dict(os.environ)
    return os.environ | {
        "CONDA_PREFIX": str(tool.prefix),
        "DOTNET_ROOT": str(tool.prefix / "lib" / "dotnet"),
        "DOTNET_LTTNG": "0",
    }


async def _install(tool: Tool) -> None:
    import rattler

    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [tool.conda], virtual_packages=system)
    # rattler would take the packages of an attempt that was cut short for whole ones.
    if tool.unfinished.exists():
        shutil.rmtree(tool.prefix, ignore_errors=True)
    tool.unfinished.touch()
    await rattler.install(records, tool.prefix, show_progress=False)
    tool.unfinished.unlink()
