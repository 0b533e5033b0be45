"""Installing whatever is missing, or saying exactly how to."""

from collections.abc import Sequence

from tinykiln.errors import ToolError
from tinykiln.tools import apt, conda
from tinykiln.tools.tool import Tool, apt_packages, how_to_install


def install(tools: Sequence[Tool]) -> None:
    """What cannot be installed on this computer is reported before anything is downloaded."""
    missing = [tool for tool in tools if not tool.works()]
    for tool in missing:
        if not tool.is_published():
            raise tool.not_installed()
    if not apt.available():
        _refuse([tool for tool in missing if not tool.conda])

    # These go first, while the user is still there to answer sudo.
    if packages := apt_packages(missing):
        apt.install(packages)
    for tool in missing:
        if tool.conda:
            conda.install(tool)
    _refuse([tool for tool in missing if not tool.works()])


def _refuse(tools: Sequence[Tool]) -> None:
    if tools:
        names = ", ".join(tool.name for tool in tools)
        raise ToolError(f"cannot install {names} on this system", hint=how_to_install(tools))
