"""Exports a model before each PlatformIO build, and gates on its memory. From tinykiln.

    extra_scripts = pre:tinykiln_model.py
    custom_model = model.keras
    custom_data = samples.npz            ; for a float model
    custom_model_options = --name kws    ; any other options of `tinykiln export`
    custom_tinykiln = path/to/tinykiln   ; if it is neither in .venv nor on PATH

With `custom_firmware = BOARD`, the program is tinykiln's own validation firmware instead.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from SCons.Script import COMMAND_LINE_TARGETS, DefaultEnvironment

env = DefaultEnvironment()
PROJECT = Path(env.subst("$PROJECT_DIR"))
OUTPUT = Path(env.subst("$BUILD_DIR"), "tinykiln")
HELIUM_CORES = ("cortex-m55", "cortex-m85")


def option(name):
    return env.GetProjectOption(f"custom_{name}", "").strip()


def setting(name, default=""):
    return env.BoardConfig().get(name, default) if "BOARD" in env else default


def fail(message):
    print(f"error: {message}", file=sys.stderr)
    env.Exit(1)


def tinykiln(command, *arguments):
    """Runs a command and returns its JSON report. Its errors go straight to the terminal."""
    # PlatformIO's compilers come last, as they do when tinykiln is run by hand.
    packages = env.subst("$PROJECT_PACKAGES_DIR")
    path = sorted(os.get_exec_path(), key=lambda folder: folder.startswith(packages))
    nearby = [PROJECT / ".venv/bin", PROJECT / ".venv/Scripts", *path, Path(sys.executable).parent]
    name = str(PROJECT / option("tinykiln")) if option("tinykiln") else "tinykiln"
    program = shutil.which(name, path=os.pathsep.join(map(str, nearby)))
    if not program:
        fail(f"cannot find {name}. Put it on PATH, or give its path as custom_tinykiln.")
    # These two would show tinykiln the modules of PlatformIO's Python.
    inherited = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
    result = subprocess.run(
        [program, command, "--json", *arguments],
        cwd=PROJECT,
        env=inherited | {"PATH": os.pathsep.join(path)},
        stdout=subprocess.PIPE,
    )
    if result.returncode:
        env.Exit(result.returncode)
    return json.loads(result.stdout)


def model_arguments():
    model = option("model")
    data = option("data")
    if option("firmware") and os.environ.get("TINYKILN_MODEL"):
        model = os.environ["TINYKILN_MODEL"]
        data = os.environ.get("TINYKILN_DATA")
    if not model:
        fail("tinykiln_model.py needs `custom_model = FILE` in platformio.ini")
    # A backslash is part of a Windows path, and escapes nothing.
    words = shlex.split(option("model_options").replace("\\", "\\\\"))
    if data:
        words.append(f"--data={data}")
    return [*words, "--", model]


def has_helium():
    """Asks the compiler, with the flags that the project is built with."""
    command = [str(word) for word in env.subst_list("$CC $CFLAGS $CCFLAGS")[0]]
    macros = subprocess.run(
        [*command, "-dM", "-E", "-xc", os.devnull], env=env["ENV"], capture_output=True, text=True
    )
    # If the flags are at fault, the build itself will say so.
    return macros.returncode != 0 or "__ARM_FEATURE_MVE " in macros.stdout


def board_chip():
    """A board names its core or, if it is an AVR, only its chip. tinykiln knows both kinds."""
    return setting("build.cpu") or setting("build.mcu") or "generic"


def add_library_once_flags_are_known(chip):
    """Only the platform and the framework settle whether Helium is on, and they run after this."""
    find_libraries = env.ProcessProjectDeps

    def export_and_find_libraries(_):
        if has_helium():
            add_library(chip)
        else:
            print(f"This {chip} is built without Helium, so it gets the cortex-m4's kernels.")
            add_library("cortex-m4")
        return find_libraries()

    env.AddMethod(export_and_find_libraries, "ProcessProjectDeps")


def add_library(chip):
    """Exports to where the dependency finder looks. Files that are unchanged are not rebuilt."""
    ram = int(setting("upload.maximum_ram_size", 0))
    arguments = ["--format=platformio", f"--output={OUTPUT / 'model'}", f"--chip={chip}"]
    if ram:
        arguments.append(f"--chip-ram={ram}")
    report = tinykiln("export", *arguments, *model_arguments())
    env.Prepend(LIBSOURCE_DIRS=[str(OUTPUT)])
    if ram and "ram" in report:
        stack = report["ram"]["stack"]
        gate = env.VerboseAction(lambda **_: gate_ram(ram, stack), "Checking RAM with the stack")
        env.AddPostAction("checkprogsize", gate)


def gate_ram(limit, stack):
    """PlatformIO stops for too much flash, but only warns of RAM, and counts no stack."""
    if not env.get("SIZECHECKCMD") or not env.get("SIZEDATAREGEXP"):
        return
    program = env["PIOMAINPROG"][0].get_abspath()
    words = env["SIZECHECKCMD"].split()
    command = [program if word == "$SOURCES" else env.subst(word) for word in words]
    listing = subprocess.check_output(command, env=env["ENV"], text=True)
    used = 0
    for line in listing.splitlines():
        match = re.search(env["SIZEDATAREGEXP"], line.strip())
        if match:
            used += sum(int(size) for size in match.groups())
    if used + stack > limit:
        fail(f"RAM is {used:,} bytes of variables and {stack:,} of the model's stack, of {limit:,}")


def build_firmware(env):
    """Replaces PlatformIO's compile and link, so that the gated ELF is the one uploaded."""
    board = f"--board={option('firmware')}"
    report = tinykiln("build", board, f"--output={OUTPUT}", *model_arguments())
    if report["external_flash"]["used"]:
        # It would make one binary of both memories and the 2 GB between them, and its script for
        # OpenOCD does not know the external one.
        fail("PlatformIO cannot upload weights to external flash. Use `tinykiln flash`.")
    for memory in ("flash", "ram"):
        print(f"{memory}: {report[memory]['used']:,} bytes of {report[memory]['limit']:,}")
    (elf,) = (env.File(path) for path in report["files"] if path.endswith(".elf"))

    def copy(target, source, env):
        shutil.copyfile(source[0].get_abspath(), target[0].get_abspath())
        Path(target[0].get_abspath()).chmod(0o755)

    program = env.Command("$PROGPATH", elf, env.VerboseAction(copy, "Copying $TARGET"))
    env.Replace(PIOMAINPROG=program)
    env.Alias("checkprogsize", program)
    return program


if "PIOMAINPROG" in env:
    fail("tinykiln_model.py must run before the build: write `pre:` before it in extra_scripts")
elif option("firmware"):
    env.AddMethod(build_firmware, "BuildProgram")
elif not env.IsCleanTarget() and "nobuild" not in COMMAND_LINE_TARGETS:
    if board_chip() in HELIUM_CORES:
        add_library_once_flags_are_known(board_chip())
    else:
        add_library(board_chip())
