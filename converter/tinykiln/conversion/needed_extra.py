"""Prints the extra of pyproject.toml that a model needs, if any, so that `make` can install it.

python -m tinykiln.conversion.needed_extra MODEL
"""

import logging
import sys
from pathlib import Path

from tinykiln.conversion.sources import importer_for
from tinykiln.errors import InputError


def needed_extra(path: Path) -> str:
    """A file that is no model needs nothing. The command that is given it will say why."""
    try:
        importer = importer_for(path)
    except InputError:
        return ""
    return importer.extra if importer else ""


if __name__ == "__main__":
    # The command that follows gives the same warnings.
    logging.disable()
    print(needed_extra(Path(sys.argv[1])))
