"""What this computer and its Python can run. It uses the standard library alone."""

import platform
import sys
import sysconfig

#: The versions of Python that TensorFlow and LiteRT are published for. constraints.txt covers them.
TESTED_PYTHONS = ("3.11", "3.12", "3.13", "3.14")
#: What TensorFlow and LiteRT are published for, as `system` names them.
_RUNTIME_SYSTEMS = ("x86-64 Linux", "64-bit ARM Linux", "64-bit ARM macOS", "x86-64 Windows")
_PROCESSORS = {
    "x86_64": "x86-64",
    "AMD64": "x86-64",
    "aarch64": "64-bit ARM",
    "arm64": "64-bit ARM",
    "ARM64": "64-bit ARM",
}
#: Renode's conda package and TFLite Micro's wheel are published for this system alone.
MAIN_SYSTEM = "x86-64 Linux"


def system() -> str:
    """Names the processor and the operating system, as in "x86-64 Linux"."""
    processor = _PROCESSORS.get(platform.machine(), platform.machine())
    if sys.maxsize < 2**32 and processor in _PROCESSORS.values():
        # Raspberry Pi OS can run 32-bit programs on a 64-bit kernel.
        processor = "32-bit"
    return f"{processor} {platform.system().replace('Darwin', 'macOS')}"


def python_version() -> str:
    """A free-threaded build has a "t" after its version, since it needs wheels of its own."""
    suffix = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    return f"{sys.version_info.major}.{sys.version_info.minor}{suffix}"


def why_unpublished(runtime: str, python: str) -> str | None:
    """Says why a runtime, such as TensorFlow, cannot be installed here for that Python, if so."""
    if system() not in _RUNTIME_SYSTEMS:
        return f"{runtime} is not published for {system()}"
    if python not in TESTED_PYTHONS:
        oldest = TESTED_PYTHONS[0]
        newest = TESTED_PYTHONS[-1]
        return f"{runtime} needs Python {oldest} to {newest}, and this is {python}"
    return None


def without_runtimes() -> str:
    """Says what a user can do when `why_unpublished` gives a reason."""
    tflite = "An int8 .tflite model needs no such package"
    if system() not in _RUNTIME_SYSTEMS:
        return f"{tflite}: make one with `tinykiln convert` on another computer."
    return f"Install one of those versions, delete .venv if it exists, and try again. {tflite}."
