"""The serial runner, as part of an exported library."""

import re
from dataclasses import replace

from tinykiln.engines import Library
from tinykiln.linking.firmware import BLOCK_SIZES, firmware_sources
from tinykiln.rendering import render
from tinykiln.targets import Board

RUNNER_HEADER = "tinykiln_runner.h"


def with_runner(
    library: Library, board: Board, checksums: int, block_bytes: int = BLOCK_SIZES[-1]
) -> Library:
    """The runner's files lie beside the model's, under names that no user's file will have.

    It has room for this many layer checksums. With none, the layers do not report to it.
    If the library takes raw values, it has room for `block_bytes` of them.
    """
    runner = {
        path.removeprefix("runner/"): text
        for path, text in firmware_sources(library, board, checksums, block_bytes).items()
        if path.startswith("runner/")
    }

    def renamed(path: str) -> str:
        return f"tinykiln_{path}" if path in runner else path.rpartition("/")[2]

    files = {
        renamed(path): re.sub(r'(?<=#include ")[^"]+', lambda match: renamed(match[0]), text)
        for path, text in runner.items()
    }
    if checksums:
        header = f"{library.name}.h"
        text = library.files[header]
        files[header] = render("projects/traced.h.j2", name=library.name, text=text)
    return replace(library, files={**library.files, **files})
