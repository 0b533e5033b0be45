"""Linking against the user's own build of TFLite Micro."""

import itertools
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tinykiln.cpus import Architecture
from tinykiln.engines import Library, TflmLibrary
from tinykiln.errors import InputError
from tinykiln.linking.recipe import firmware_source
from tinykiln.linking.toolchains import Toolchain
from tinykiln.targets import Board
from tinykiln.tools import catalog

_ARCHIVE = "libtensorflow-microlite.a"
#: Where the archive is looked for in a folder, nearest first.
_ARCHIVE_FOLDERS = ("", "lib/", "*/lib/", "gen/*/lib/")
_INTERPRETER = "tensorflow/lite/micro/micro_interpreter.h"
#: Where its Makefile, its project generator and a plain copy put the libraries that it includes.
_THIRD_PARTY_FOLDERS = ("tensorflow/lite/micro/tools/make/downloads", "third_party", ".")
_PACKAGES = ("flatbuffers/include", "gemmlowp", "ruy", "kissfft")
_FLAGS = (
    "-std=gnu++17",
    "-fno-rtti",
    "-fno-exceptions",
    "-fno-threadsafe-statics",
    "-DTF_LITE_STATIC_MEMORY",
    "-DTF_LITE_DISABLE_X86_NEON",
)
#: A symbol that only a build with CMSIS-NN has.
_CMSIS_NN_SYMBOL = b"arm_convolve_wrapper_s8\0"
#: A symbol that only a build without TF_LITE_STATIC_MEMORY has.
_DYNAMIC_MEMORY_SYMBOL = b"TfLiteIntArrayCreate\0"
#: The RAM that is allowed for TFLite Micro's and the runner's variables, until they are linked.
VARIABLES_ALLOWANCE = 1024
_CXX = {catalog.ARM_GCC: catalog.ARM_GXX, catalog.HOST_GCC: catalog.HOST_GXX}
_HOW = (
    f"Give --tflm the folder of a tflite-micro checkout in which `make microlite` has built "
    f"{_ARCHIVE} for this board, or the path of that file."
)


@dataclass(frozen=True)
class Runtime:
    """The sources, flags and archives that TFLite Micro adds to the firmware's build."""

    sources: Mapping[str, str]
    cxx_flags: Sequence[str] = ()
    libraries: Sequence[str] = ()

    def flags_for(self, unit: str) -> Sequence[str]:
        return self.cxx_flags if unit.endswith(".cpp") else ()


def runtime_for(library: Library, toolchain: Toolchain) -> Runtime:
    """A library of the compiled engine needs no runtime, and gets an empty one."""
    if not isinstance(library, TflmLibrary):
        return Runtime({})
    if library.runtime is None:
        raise missing_runtime()
    place = library.runtime.expanduser().absolute()
    try:
        archives = _archives(place)
        root = _include_root(place)
        content = b"".join(archive.read_bytes() for archive in archives)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}", hint=_HOW) from error
    if _DYNAMIC_MEMORY_SYMBOL in content:
        raise InputError(
            f"{archives[0]} was built without TF_LITE_STATIC_MEMORY",
            hint="Build it with that defined, as its own Makefile does by default.",
        )
    _CXX.get(toolchain.compiler, toolchain.compiler).require()

    flags = [*_FLAGS, f"-isystem{root}"]
    for folder, package in itertools.product(_THIRD_PARTY_FOLDERS, _PACKAGES):
        if (root / folder / package).is_dir():
            flags.append(f"-isystem{root / folder / package}")
    if _CMSIS_NN_SYMBOL in content:
        flags.append("-DCMSIS_NN")

    sources = {}
    libraries = ["-Wl,--start-group", *map(str, archives), "-Wl,--end-group"]
    is_bare_metal = bool(toolchain.linker_script)
    if is_bare_metal:
        sources["tflm/freestanding.cpp"] = firmware_source("tflm/freestanding.cpp")
    else:
        libraries.append("-lstdc++")
    return Runtime(sources, flags, libraries)


def estimates(library: Library, *, linked: bool) -> tuple[str, ...]:
    """Returns sentences that say which figures of a memory budget were not measured."""
    if not isinstance(library, TflmLibrary):
        return ()
    if linked:
        return ("The stack is an allowance, since the interpreter's calls cannot be followed.",)
    return (
        "This is an estimate: code, variables and stack are allowances for TFLite Micro.",
        "With --board and --tflm DIR, your build of it is linked and measured.",
    )


def pointer_bytes(board: Board) -> int:
    return struct.calcsize("P") if board.port.architecture is Architecture.NATIVE else 4


def missing_runtime() -> InputError:
    return InputError("firmware with the tflm engine needs your build of TFLite Micro", hint=_HOW)


def _archives(place: Path) -> Sequence[Path]:
    """Returns TFLite Micro's archive, and then any CMSIS-NN that was built beside it."""
    found = _archives_in(place) if place.is_dir() else [place]
    if not found:
        raise InputError(f"{place} has no {_ARCHIVE}", hint=_HOW)
    if len(found) > 1:
        raise InputError(
            f"{place} has several builds of TFLite Micro",
            evidence=map(str, found),
            hint="Give --tflm the one for this board.",
        )
    with found[0].open("rb") as file:
        if file.read(8) != b"!<arch>\n":
            raise InputError(f"{found[0]} is not a static library", hint=_HOW)
    return [*found, *sorted(found[0].parent.glob("*[cC][mM][sS][iI][sS]*.a"))]


def _archives_in(folder: Path) -> list[Path]:
    for subfolder in _ARCHIVE_FOLDERS:
        if found := sorted(folder.glob(subfolder + _ARCHIVE)):
            return found
    # Other build systems give it other names.
    return sorted(folder.glob("*.a"))[:1]


def _include_root(place: Path) -> Path:
    """Finds the folder that TFLite Micro's `#include` lines are relative to."""
    for folder in (place, *place.parents):
        for root in (folder, folder / "include"):
            if (root / _INTERPRETER).is_file():
                return root
    raise InputError(f"there is no {_INTERPRETER} in or above {place}", hint=_HOW)
