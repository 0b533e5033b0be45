"""Arduinos behind a pty, for the real avrdude and our own host code to talk to."""

import ctypes
import os
import select
import subprocess
import tempfile
import termios
import threading
import time
import tty
from contextlib import suppress
from functools import cache
from pathlib import Path

from tests.support import projects
from tests.support.lockstep import HERTZ, simavr

#: What the flash holds before it is written.
OLD_BYTE = 0x5A

_STK500V2 = "/usr/share/arduino/hardware/arduino/avr/bootloaders/stk500v2"
_IN_OPEN = 0x20


class _Arduino(threading.Thread):
    """Serves its `port` for as long as a `with` block lasts."""

    def __init__(self):
        super().__init__(daemon=True)
        self.line, self.terminal = os.openpty()
        tty.setraw(self.terminal)
        self.port = os.ttyname(self.terminal)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        os.close(self.terminal)
        self.join()
        os.close(self.line)

    def run(self):
        # Reading fails once nothing has the port open.
        with suppress(OSError):
            self.serve()


class Uno(_Arduino):
    """A model of Optiboot, which speaks version 1 of STK500. Debian's build overruns the flash."""

    def __init__(self, speed=termios.B115200):
        super().__init__()
        self.speed = speed
        self.flash = bytearray([OLD_BYTE] * (32 << 10))
        self.address = 0
        #: Those that would erase the chip or write a fuse.
        self.destructive_commands = []
        #: Set once it has been told to start the firmware.
        self.has_left = threading.Event()

    def command_to_run(self, folder):
        """The command that runs in simavr what its flash now holds."""
        image = folder / "flash.bin"
        image.write_bytes(self.flash)
        as_code = ["-Ibinary", "-Oelf32-avr", "--rename-section", ".data=.text"]
        subprocess.run(["avr-objcopy", *as_code, image, folder / "flash.elf"], check=True)
        return projects.simavr(folder / "flash.elf")

    def serve(self):
        while True:
            command = self.take(1)
            understood = termios.tcgetattr(self.line)[5] == self.speed
            os.write(self.line, self.answer(command) if understood else b"\0")

    def take(self, count):
        data = b""
        while len(data) < count:
            data += os.read(self.line, count - len(data))
        return data

    def answer(self, command):
        lengths = {b"A": 1, b"B": 20, b"E": 5, b"U": 2, b"V": 4, b"d": 3, b"t": 3}
        arguments = self.take(lengths.get(command, 0))
        page = slice(self.address, self.address + int.from_bytes(arguments[:2]))
        if command == b"U":
            self.address = 2 * int.from_bytes(arguments, "little")
        if command == b"d":
            self.flash[page] = self.take(page.stop - page.start)
        if command == b"R" or (command == b"V" and arguments.startswith(b"\xac")):
            self.destructive_commands.append(command + arguments)
        if command == b"Q":
            self.has_left.set()
        self.take(1)
        replies = {b"A": b"\x04", b"V": b"\0", b"u": b"\x1e\x95\x0f", b"t": self.flash[page]}
        return b"\x14" + replies.get(command, b"") + b"\x10"


class RunningUno(Uno):
    """An Uno that runs what it was sent, on the same port, once its bootloader has left."""

    def __init__(self, folder):
        super().__init__()
        self._folder = folder

    def serve(self):
        while not self.has_left.is_set():
            os.write(self.line, self.answer(self.take(1)))
        # simavr ends when nothing has the port open.
        subprocess.run(self.command_to_run(self._folder), stdin=self.line, stdout=self.line)


class Mega(_Arduino):
    """An ATmega2560 in simavr with Arduino's own bootloader. Opening its port resets it.

    The chip lives through each silence on the line only when the byte that ends it comes. So it
    sees the silences as the host left them, however busy this computer is.
    """

    FLASH_BYTES = 256 << 10
    BOOTLOADER = 0x3_E000

    def __init__(self, program=b""):
        super().__init__()
        image = program.ljust(self.BOOTLOADER, bytes([OLD_BYTE])) + _mega_bootloader()
        image = image.ljust(self.FLASH_BYTES, b"\xff")
        self._chip = ctypes.c_void_p(
            simavr().chip_load_mega(image, ctypes.c_size_t(self.BOOTLOADER))
        )
        # A pty has no DTR, so the kernel tells us when it is opened.
        libc = ctypes.CDLL(None)
        self._openings = libc.inotify_init1(os.O_CLOEXEC)
        assert libc.inotify_add_watch(self._openings, os.fsencode(self.port), _IN_OPEN) >= 0

    def __exit__(self, *exception):
        super().__exit__(*exception)
        os.close(self._openings)

    @property
    def flash(self):
        """All but the bootloader."""
        return ctypes.string_at(simavr().chip_flash(self._chip), self.BOOTLOADER)

    def serve(self):
        library = simavr()
        reply = ctypes.create_string_buffer(1 << 16)
        while True:
            silent_since = time.monotonic()
            ready, _, _ = select.select([self._openings, self.line], [], [])
            if self._openings in ready:
                os.read(self._openings, 4096)
                library.chip_reset(self._chip)
                continue
            silence = time.monotonic() - silent_since
            data = os.read(self.line, 4096)
            library.chip_wait(self._chip, ctypes.c_size_t(int(silence * HERTZ)))
            library.chip_give(self._chip, data, ctypes.c_size_t(len(data)))
            library.chip_run(self._chip, ctypes.c_size_t(int(HERTZ)))
            count = library.chip_take(self._chip, reply)
            os.write(self.line, reply[:count])


@cache
def _mega_bootloader():
    with tempfile.TemporaryDirectory() as folder:
        binary = Path(folder, "bootloader.bin")
        source = f"{_STK500V2}/stk500boot_v2_mega2560.hex"
        subprocess.run(["avr-objcopy", "-I", "ihex", "-O", "binary", source, binary], check=True)
        return binary.read_bytes()
