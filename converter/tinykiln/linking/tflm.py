"""Linking against the user's own build of TFLite Micro."""

import hashlib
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
_INTERPRETER = "tensorflow/lite/micro/micro_interpreter.h"
#: Where its Makefile, its project generator and a plain copy put the libraries that it includes.
_THIRD_PARTIES = ("tensorflow/lite/micro/tools/make/downloads", "third_party", ".")
_PACKAGES = ("flatbuffers/include", "gemmlowp", "ruy", "kissfft")
_FLAGS = (
    *("-std=gnu++17", "-fno-rtti", "-fno-exceptions", "-fno-threadsafe-statics"),
    *("-DTF_LITE_STATIC_MEMORY", "-DTF_LITE_DISABLE_X86_NEON"),
)
#: Symbols that only a build with CMSIS-NN has, and only one without TF_LITE_STATIC_MEMORY.
_CMSIS_NN, _DYNAMIC = b"arm_convolve_wrapper_s8\0", b"TfLiteIntArrayCreate\0"
_VARIABLES, _VARIABLES_EACH = 1024, 4
_CXX = {catalog.ARM_GCC: catalog.ARM_GXX, catalog.HOST_GCC: catalog.HOST_GXX}
_HOW = (
    f"Give --tflm the folder of a tflite-micro checkout in which `make microlite` has built "
    f"{_ARCHIVE} for this board, or the path of that file."
)


@dataclass(frozen=True)
class Runtime:
    """What a library adds to the firmware's build."""

    sources: Mapping[str, str]
    cxx_flags: Sequence[str] = ()
    libraries: Sequence[str] = ()

    def flags_for(self, unit: str) -> Sequence[str]:
        return self.cxx_flags if unit.endswith(".cpp") else ()


def runtime_for(library: Library, toolchain: Toolchain) -> Runtime:
    if not isinstance(library, TflmLibrary):
        return Runtime({})
    if library.runtime is None:
        raise missing_runtime()
    place = library.runtime.expanduser().absolute()
    try:
        archives, root = _archives(place), _root(place)
        content = b"".join(archive.read_bytes() for archive in archives)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}", hint=_HOW) from error
    if _DYNAMIC in content:
        raise InputError(
            f"{archives[0]} was built without TF_LITE_STATIC_MEMORY",
            hint="Build it with that defined, as its own Makefile does by default.",
        )
    _CXX.get(toolchain.compiler, toolchain.compiler).require()

    folders = [root, *(root / part / package for part in _THIRD_PARTIES for package in _PACKAGES)]
    flags = [*_FLAGS, *(f"-isystem{folder}" for folder in folders if folder.is_dir())]
    # Builds are kept by their sources, which must therefore change with the archive.
    sources = {"tflm/archives.sha256": hashlib.sha256(content).hexdigest()}
    libraries = ["-Wl,--start-group", *map(str, archives), "-Wl,--end-group"]
    if toolchain.linker_script:
        sources["tflm/freestanding.cpp"] = firmware_source("tflm/freestanding.cpp")
    else:
        libraries.append("-lstdc++")
    return Runtime(sources, flags + ["-DCMSIS_NN"] * (_CMSIS_NN in content), libraries)


def variables_allowance(library: TflmLibrary) -> int:
    """The serial runner keeps a checksum for each step."""
    return _VARIABLES + _VARIABLES_EACH * len(library.steps)


def estimates(library: Library, *, linked: bool) -> tuple[str, ...]:
    """What a budget has to say about the figures in it that were not measured."""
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
    """TFLite Micro's, and then any beside it, such as a CMSIS-NN that was built apart."""
    found = [place]
    if place.is_dir():
        folders = ("", "lib/", "*/lib/", "gen/*/lib/")
        nearest = (sorted(place.glob(folder + _ARCHIVE)) for folder in folders)
        found = next(filter(None, nearest), sorted(place.glob("*.a"))[:1])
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


def _root(place: Path) -> Path:
    for folder in (place, *place.parents):
        for root in (folder, folder / "include"):
            if (root / _INTERPRETER).is_file():
                return root
    raise InputError(f"there is no {_INTERPRETER} in or above {place}", hint=_HOW)
