"""What a plan can be optimized for. It stands apart so that `--help` need not load the compiler."""

from typing import Literal

Goal = Literal["balanced", "speed", "ram", "flash"]
