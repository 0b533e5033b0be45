"""Every program that we run."""

import os

from tinykiln.tools.tool import Tool

_LIBC = "#include <string.h>\nint main(void) { return 0; }\n"
_PARSE = ("-fsyntax-only",)

ARM_GCC = Tool(
    "arm-none-eabi-gcc with newlib",
    "arm-none-eabi-gcc",
    apt=("gcc-arm-none-eabi", "libnewlib-arm-none-eabi"),
    brew="gcc-arm-embedded",
    platformio="toolchain-gccarmnoneeabi",
    probe=_LIBC,
    probe_flags=_PARSE,
)
AVR_GCC = Tool(
    "avr-gcc with avr-libc",
    "avr-gcc",
    apt=("gcc-avr", "avr-libc"),
    brew="osx-cross/avr/avr-gcc",
    platformio="toolchain-atmelavr",
    probe=_LIBC,
    probe_flags=_PARSE,
)
RISCV_GCC = Tool(
    "riscv64-unknown-elf-gcc with picolibc",
    "riscv64-unknown-elf-gcc",
    apt=("gcc-riscv64-unknown-elf", "picolibc-riscv64-unknown-elf"),
    probe=_LIBC,
    probe_flags=(*_PARSE, "--specs=picolibc.specs"),
)
HOST_GCC = Tool("gcc", "gcc", apt=("gcc", "libc6-dev"), probe=_LIBC, probe_flags=_PARSE)

#: For TFLite Micro's headers.
ARM_GXX = Tool(
    "arm-none-eabi-g++ with the C++ headers",
    "arm-none-eabi-g++",
    apt=("gcc-arm-none-eabi", "libstdc++-arm-none-eabi-dev"),
    brew="gcc-arm-embedded",
    platformio="toolchain-gccarmnoneeabi",
    probe="#include <cstdint>\n",
    probe_flags=_PARSE,
    language="c++",
)
HOST_GXX = Tool("g++", "g++", apt=("g++",))

OPENOCD = Tool("OpenOCD", "openocd", apt=("openocd",), brew="open-ocd", platformio="tool-openocd")
AVRDUDE = Tool("avrdude", "avrdude", apt=("avrdude",), brew="avrdude", platformio="tool-avrdude")

RENODE = Tool(
    "Renode",
    "renode",
    conda="renode-cli=1.16",
    elsewhere="Install Renode 1.16 from renode.io, with `renode` on PATH. Real boards, "
    "`tinykiln check` and the emulated atmega328p do not need it.",
)
QEMU = Tool("QEMU for Arm", "qemu-system-arm", apt=("qemu-system-arm",), brew="qemu")
#: simavr is a library, which the host's compiler links to our bridge.
SIMAVR = Tool(
    "simavr's library, with gcc",
    "gcc",
    apt=("gcc", "libc6-dev", "libsimavr-dev", "libelf-dev"),
    brew="osx-cross/avr/simavr",
    probe="#include <simavr/sim_elf.h>\n",
    probe_flags=_PARSE,
)

#: Models the cycles of a Cortex-M7, for the benchmarks and the tests that hold their figures.
LLVM_MCA = Tool("llvm-mca 19", "llvm-mca-19", apt=("llvm-19",))
#: Decodes Helium for the model of a Cortex-M55's cycles.
LLVM_OBJDUMP = Tool("llvm-objdump 19", "llvm-objdump-19", apt=("llvm-19",))

#: What the project's own tests need besides the boards' tools.
FOR_TESTS = (
    LLVM_MCA,
    LLVM_OBJDUMP,
    QEMU,
    RISCV_GCC,
    Tool("clang", "clang", apt=("clang",)),
    HOST_GXX,
    Tool("git", "git", apt=("git",)),
    Tool("CMake", "cmake", apt=("cmake",)),
    Tool("Arduino's builder", "arduino-builder", apt=("arduino-builder", "arduino-core-avr")),
    Tool(
        "gcc with sanitizers",
        "gcc",
        apt=("gcc", "libc6-dev"),
        probe=_LIBC,
        probe_flags=("-fsanitize=address,undefined", "-o", os.devnull),
    ),
)
