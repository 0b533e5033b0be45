"""`hook`."""

from pathlib import Path
from typing import Annotated, Literal

import tinykiln
from tinykiln.cli import reports
from tinykiln.cli.command import Subcommand
from tinykiln.cli.console import Console
from tinykiln.cli.options import OutputFolder
from tinykiln.options import Heading, OneOf, Option

System = Literal["cmake", "platformio"]


def hook(
    out: Console,
    system: Annotated[System, Option(Heading.ARGUMENTS, OneOf(System), "Your build system.")],
    output: OutputFolder = Path(),
) -> None:
    """Write a script that exports the model from within your build."""
    out.report(*reports.files(tinykiln.hook(system, output).files))


HOOK = Subcommand(hook)
