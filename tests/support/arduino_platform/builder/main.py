"""Stands in for the stock platforms, and takes the steps that they take to build and upload.

An AVR gets Debian's Arduino core and the real avrdude. Any other chip gets the core beside this
folder, with the compiler and the linker script that its manifest names.
"""

from pathlib import Path

from platformio.public import list_serial_ports
from SCons.Script import AlwaysBuild, Default, DefaultEnvironment

AVR_CORE = Path("/usr/share/arduino/hardware/arduino/avr")

env = DefaultEnvironment()
board = env.BoardConfig()
platform = Path(env.PioPlatform().get_dir())
prefix = board.get("build.prefix", "avr-")
env.Replace(
    AR=f"{prefix}gcc-ar",
    CC=f"{prefix}gcc",
    CXX=f"{prefix}g++",
    RANLIB=f"{prefix}gcc-ranlib",
    SIZETOOL=f"{prefix}size",
    PROGNAME="firmware",
    PROGSUFFIX=".elf",
)
if prefix == "avr-":
    core = AVR_CORE / "cores/arduino"
    machine = ["-mmcu=$BOARD_MCU"]
    env.Append(
        CCFLAGS=["-flto"],
        CPPPATH=[str(AVR_CORE / "variants" / board.get("build.variant"))],
        # Debian's core uses a macro that its own avr-gcc does not define for C++.
        CPPDEFINES=[("F_CPU", "$BOARD_F_CPU"), ("DECIMAL_DIG", "__DECIMAL_DIG__")],
        LINKFLAGS=["-Os", "-flto"],
    )
    # The sketch uses no more of it than this, and the rest would only slow the tests.
    wanted = "+<main.cpp> +<HardwareSerial.cpp> +<HardwareSerial0.cpp> +<Print.cpp> +<abi.cpp>"
    wanted += " +<wiring.c> +<hooks.c>"
else:
    core = platform / "core"
    machine = ["-mthumb", f"-mcpu={board.get('build.cpu')}"] if prefix else []
    wanted = "+<*>"
    if prefix:
        env.Replace(LINK="$CC", LDSCRIPT_PATH=str(core / board.get("build.ldscript")))
        env.Append(LINKFLAGS=["-nostartfiles", "--specs=nano.specs"])
env.Append(
    ASFLAGS=machine,
    CCFLAGS=[*machine, "-Os", "-Wall", "-ffunction-sections", "-fdata-sections"],
    CXXFLAGS=["-std=gnu++11", "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics"],
    CPPPATH=[str(core)],
    LINKFLAGS=[*machine, "-Wl,--gc-sections"],
)


def build_framework(env, _):
    env.Prepend(LIBS=[env.BuildLibrary("$BUILD_DIR/FrameworkArduino", str(core), wanted)])


def find_bootloader(target, source, env):
    env.AutodetectUploadPort()
    if not board.get("upload.disable_flushing", False):
        env.FlushSerialBuffer("$UPLOAD_PORT")
    before = list_serial_ports()
    if board.get("upload.use_1200bps_touch", False):
        env.TouchSerialPort("$UPLOAD_PORT", 1200)
        env.Replace(UPLOAD_PORT=env.WaitForNewSerialPort(before))


env.AddMethod(build_framework, "BuildFrameworks")
program = env.BuildProgram()
if prefix == "avr-":
    image = env.Command("$BUILD_DIR/firmware.hex", program, "avr-objcopy -Oihex $SOURCE $TARGET")
    avrdude = "avrdude -p $BOARD_MCU -c $UPLOAD_PROTOCOL -b $UPLOAD_SPEED -D -P $UPLOAD_PORT"
    upload = [find_bootloader, f"{avrdude} -U flash:w:$SOURCE:i"]
else:
    image = program
    upload = ["printf '<%s>' $UPLOADERFLAGS -mmcu=$BOARD_MCU"]
AlwaysBuild(env.Alias("upload", image, upload))
Default(image)
