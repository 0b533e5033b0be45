"""The script of the PlatformIO project in which tinykiln builds its runner for a pio: board."""

import atexit
import errno
import json
import os
import re
import sys
import time
from pathlib import Path

from platformio.public import list_serial_ports
from SCons.Script import DefaultEnvironment

env = DefaultEnvironment()
PROJECT = Path(env.subst("$PROJECT_DIR"))
SKETCH = json.loads((PROJECT / "sketch.json").read_text(encoding="utf-8"))
#: The USB socket of the board that is being written, and the serial number of its probe.
SOCKET = os.environ.get("TINYKILN_USB_SOCKET")
PROBE = os.environ.get("TINYKILN_PROBE")
#: What the uploader must be told that the chip is, if the manifest's name for it will not do.
UPLOAD_CHIP = os.environ.get("TINYKILN_UPLOAD_CHIP")
#: How long a board may take to show its bootloader's port, and the system to set that up.
BOOTLOADER_SECONDS = 5
SETTLE_SECONDS = 0.5

process_project = env.ProcessProjectDeps
flush_port = env.FlushSerialBuffer


def add_sources(_):
    """Runs once the platform and the framework have set their flags, so that ours come last."""
    for folder, flags in SKETCH["folders"].items():
        own = env.Clone()
        # Without -fno-lto, the flags of the link would decide how the kernels are optimized.
        own.Append(CCFLAGS=[*flags["options"], "-fno-lto"], CPPDEFINES=flags["defines"])
        own.BuildSources(f"$BUILD_DIR/{folder}", f"$PROJECT_DIR/{folder}")
    env.Append(LINKFLAGS=["-Wl,-Map=firmware.map"])
    if SKETCH["only_to_measure"]:
        env.Append(LINKFLAGS=["-Wl,--noinhibit-exec"])
    # tinykiln's gate takes the place of these checks, and says more when firmware is too large.
    env.AddMethod(lambda _, target, source, env: None, "CheckUploadSize")
    env.Replace(SIZEPRINTCMD="")
    return process_project()


def write_facts():
    """Runs last of all, since an ESP32's platform reads its partition table during the build."""
    if "PIOMAINPROG" not in env:
        return
    facts = {
        "elf": env["PIOMAINPROG"][0].get_abspath(),
        "compiler": env.WhereIs(env.subst("$CC")),
        "flash_bytes": int(env.BoardConfig().get("upload.maximum_size", 0)),
    }
    (PROJECT / "facts.json").write_text(json.dumps(facts), encoding="utf-8")


def wait_for_bootloader(_, before):
    """PlatformIO's own takes the first port that appears, even if that is another board's."""
    in_socket = re.compile(rf"LOCATION={re.escape(SOCKET)}(:|\s|$)")
    deadline = time.monotonic() + BOOTLOADER_SECONDS
    while True:
        ours = [port for port in list_serial_ports() if in_socket.search(port["hwid"])]
        is_late = time.monotonic() > deadline
        # A port that has not changed is that of a board which was in its bootloader already.
        if found := [port for port in ours if is_late or port not in before]:
            time.sleep(SETTLE_SECONDS)
            return found[0]["port"]
        if is_late:
            print("Error: the board's bootloader has shown no serial port", file=sys.stderr)
            env.Exit(1)
        time.sleep(0.05)


def flush_any_port(_, port):
    """PlatformIO's own fails on a port that has no DTR, such as a pty to a remote board."""
    try:
        flush_port(port)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTTY):
            raise


# The headers that each source reads tell tinykiln whether a finished build is still good.
env.Append(CCFLAGS=["-MD"])
env.AddMethod(add_sources, "ProcessProjectDeps")
env.AddMethod(flush_any_port, "FlushSerialBuffer")
if SOCKET:
    env.AddMethod(wait_for_bootloader, "WaitForNewSerialPort")
if PROBE:
    env.Prepend(UPLOAD_FLAGS=["-c", f"adapter serial {PROBE}"])
if UPLOAD_CHIP:
    env.Replace(BOARD_MCU=UPLOAD_CHIP)
atexit.register(write_facts)
