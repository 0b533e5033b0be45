"""The repository's own `platformio.ini`, from the board files. Run as a module, it prints it."""

from tinykiln.cpus import Architecture
from tinykiln.rendering import render
from tinykiln.targets import list_boards
from tinykiln.targets.programmers import AvrdudeSettings

#: PlatformIO's packages of the compilers that are to replace a platform's own, which is older.
_TOOLCHAINS = {Architecture.CORTEX_M: "platformio/toolchain-gccarmnoneeabi@~1.120301.0"}


def environments() -> str:
    rows = []
    for board in list_boards():
        if board.platformio:
            bootloader = board.programmer if isinstance(board.programmer, AvrdudeSettings) else None
            rows.append((board, _TOOLCHAINS.get(board.cpu.architecture), bootloader))
    return render("projects/platformio/platformio.ini.j2", environments=rows)


if __name__ == "__main__":
    print(environments(), end="")
