"""A line that misbehaves on request, to firmware in simavr, all in virtual time."""

import ctypes
import random
from collections import Counter, deque
from functools import cache
from pathlib import Path

import serial

from tinykiln.device.link import Line, Pace
from tinykiln.linking.recipe import Recipe
from tinykiln.tools import catalog

HERTZ, BYTES_PER_SECOND, READ_TIMEOUT = 16e6, 11_520, 0.05
#: A host that is still waiting after this many seconds has hung.
FOREVER = 600
BYTE_FAULTS = ("dropped", "flipped", "repeated", "late")


class HostHungError(Exception):
    pass


@cache
def simavr():
    build = [catalog.SIMAVR.require(), "-O2", "-shared", "-fPIC", "chip.c", "-lsimavr", "-o", "so"]
    sources = {"chip.c": Path(__file__).with_suffix(".c").read_text()}
    library = ctypes.CDLL(str(Recipe("simavr", sources, [[build]], ["so"]).make() / "so"))
    for function in library.chip_load, library.chip_load_mega, library.chip_flash:
        function.restype = ctypes.c_void_p
    library.chip_run.restype = library.chip_take.restype = ctypes.c_size_t
    return library


@cache
def _chip(elf):
    return ctypes.c_void_p(simavr().chip_load(bytes(elf)))


class FaultyLine:
    """Stands in for a serial port, and keeps the clock."""

    def __init__(self, firmware, seed=0, rates=None):
        self.rng, self.now, self.injected = random.Random(seed), 0.0, Counter()
        #: For each of the BYTE_FAULTS, its chance at each byte.
        self.rates = rates or {}
        #: A method to call when the chip has run for so many cycles.
        self.event, self.event_cycle = None, None
        #: How many bytes of a burst the receiver holds.
        self.buffer = None
        #: A write that is longer than this is lost whole, as on a Nordic kit's J-Link.
        self.longest_packet = None
        self.cycles, self.deaf_until, self.plugged = 0, 0.0, True
        self._simavr, self._chip = simavr(), _chip(firmware.elf)
        self._to_chip, self._to_host, self._arrived = deque(), deque(), b""
        self._scratch = ctypes.create_string_buffer(1 << 16)
        self._simavr.chip_reset(self._chip)
        self._take()
        self.line = Line("the line", self, Pace(BYTES_PER_SECOND, HERTZ), clock=lambda: self.now)

    def reset(self, seconds=2.0):
        """As an Arduino does: the bootloader swallows what comes, and says something at the end."""
        self._simavr.chip_reset(self._chip)
        self.deaf_until = self.now + seconds
        self._to_host.append((self.deaf_until, self.rng.randbytes(self.rng.randint(1, 6))))

    def boot_noise(self):
        noise = self.rng.randbytes(self.rng.randint(1, 600))
        self._to_host.append((self.now, b"boot v1.0\r\n" + noise))

    def unplug(self):
        self.plugged = False

    def fault(self):
        self._simavr.chip_fault(self._chip)

    def hang(self):
        self._simavr.chip_hang(self._chip)

    @property
    def in_waiting(self):
        return len(self._arrived)

    def write(self, data):
        self._check()
        if self.longest_packet is not None and len(data) > self.longest_packet:
            self.injected["too long"] += 1
            return
        self._send(self._to_chip, data[: self.buffer])

    def read(self, size):
        deadline = self.now + READ_TIMEOUT
        while self._check() and not self._arrived and self.now < deadline:
            self._advance(deadline)
        data, self._arrived = self._arrived[:size], self._arrived[size:]
        return data

    def _check(self):
        if self.now > FOREVER:
            raise HostHungError
        if not self.plugged:
            raise serial.SerialException("device disconnected")
        return True

    def _advance(self, deadline):
        while self._to_chip and self._to_chip[0][0] <= self.now:
            due, data = self._to_chip.popleft()
            if due >= self.deaf_until:
                self._simavr.chip_give(self._chip, data, ctypes.c_size_t(len(data)))
        allowed = int((deadline - self.now) * HERTZ) + 1
        if self.event:
            allowed = min(allowed, self.event_cycle - self.cycles)
        ran = self._simavr.chip_run(self._chip, ctypes.c_size_t(allowed))
        self.cycles, self.now = self.cycles + ran, self.now + ran / HERTZ
        self._send(self._to_host, self._take())
        if self.event and self.cycles >= self.event_cycle:
            event, self.event = self.event, None
            self.injected[event.__name__] += 1
            event()
        elif not ran:
            due = [queue[0][0] for queue in (self._to_chip, self._to_host) if queue]
            self.now = max(self.now, min([deadline, *due]))
        while self._to_host and self._to_host[0][0] <= self.now:
            self._arrived += self._to_host.popleft()[1]

    def _take(self):
        count = self._simavr.chip_take(self._chip, self._scratch)
        return self._scratch[:count]

    def _send(self, queue, data):
        """Bytes keep their order, as on any wire, so one that is late holds up the rest."""
        rng, due, start, passed = self.rng, max(self.now, queue[-1][0] if queue else 0), 0, b""
        faults = [
            (at, kind)
            for at in range(len(data))
            for kind, rate in self.rates.items()
            if rng.random() < rate
        ]
        for at, kind in dict(faults).items():
            self.injected[kind] += 1
            passed, byte, start = passed + data[start:at], data[at : at + 1], at + 1
            if kind == "flipped":
                passed += bytes(
                    [byte[0] ^ rng.choice([1 << rng.randrange(8), rng.randint(1, 255)])]
                )
            elif kind == "repeated":
                # One byte, or a whole packet, as a USB bridge may send again.
                passed += rng.choice([byte * 2, data[at:] + data[: at + 1]])
            elif kind == "late":
                queue.append((due, passed))
                due, passed = due + rng.choice([0.02, 0.3, 1.5]), byte
        if passed := passed + data[start:]:
            queue.append((due + len(data) / BYTES_PER_SECOND, passed))
