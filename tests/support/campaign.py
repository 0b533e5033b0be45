"""Seeded validations over a faulty line. `python -m tests.support.campaign RUNS` tabulates them.

A seed picks a fault, a model with or without state, and firmware that is sound or has one wrong
weight. The only right ends are the verdict that a perfect line gives, and the fault's own error.

The test suite runs the first 520 seeds. Each run validates four samples on ATmega328P firmware in
simavr, through the host's own code and timeouts, on a virtual clock at 115,200 baud.

The verdict is right if it is the one that a perfect line gives, down to the sample and layer of a
mismatch. Anything else would be a false pass, a false mismatch, another fault's error, or no end
within 600 s. Times are virtual.

- Dropped, flipped, repeated and late bytes strike one byte in 200 to 1,000, in both directions, and
  must end in the right verdict. "Severely" is one in 20 to 100, where the link may give up with
  `HangError`, `NoisyLineError` or `NoFirmwareError`.
- A repeat is of one byte or a whole packet, and a late byte holds up the line for up to 1.5 s.
- A reset leaves the board deaf for 2 s, and then sends stray bytes.
- A reset in mid-run, an unplugging, a hard fault (an unexpected interrupt) and a hang each come at
  a random cycle after the greeting.
"""

import random
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from tests.support.builder import random_inputs
from tests.support.firmware import firmware_of, small_cnn, stateful, with_wrong_weight
from tests.support.lockstep import BYTE_FAULTS, FaultyLine, HostHungError
from tinykiln import device
from tinykiln.conversion.samples import Sample
from tinykiln.device import failures
from tinykiln.errors import ToolError

RIGHT, NAMED = "right verdict", "its own error"
WRONG = ("false pass", "false mismatch", "other error", "hang")

_GAVE_UP = (failures.NoisyLineError, failures.HangError, failures.NoFirmwareError)
#: The errors in which each fault may end. Those with none must be survived.
FAULTS = {
    **dict.fromkeys(BYTE_FAULTS, ()),
    "all four": (),
    "all four, severely": _GAVE_UP,
    "boot noise": (),
    "reset on open": (),
    "reset in mid-run": (failures.RestartError,),
    "unplugged": (failures.UnpluggedError,),
    "hard fault": (failures.CrashError,),
    "hang": (failures.HangError,),
    "wrong firmware": (failures.WrongFirmwareError,),
}


@dataclass(frozen=True)
class Outcome:
    fault: str
    end: str
    seconds: float
    injected: int


class Subject:
    """Firmware, and what validating it over a perfect line gives."""

    def __init__(self, firmware):
        self.firmware = firmware
        self.samples = [Sample(inputs) for inputs in random_inputs(firmware.library.graph, 4)]
        wire = FaultyLine(firmware)
        device.connect(wire.line, firmware)
        self.greeted_at = wire.cycles
        wire = FaultyLine(firmware)
        self.truth, self.cycles = self.validate(wire), wire.cycles

    def validate(self, wire):
        session = device.connect(wire.line, self.firmware)
        return device.compare(session, lambda: self.samples, len(self.samples))

    def judge(self, result):
        if result.passed != self.truth.passed:
            return "false pass" if result.passed else "false mismatch"
        expected = self.truth.mismatch
        if expected and result.mismatch.lost:
            expected = replace(expected, actual=None, lost=True)
        return RIGHT if result.mismatch == expected else "false mismatch"


class Campaign:
    def __init__(self, folder):
        self.subjects = []
        for model, layer in (small_cnn(), "middle"), (stateful(), "svdf"):
            sound = firmware_of(model, "atmega328p")
            damaged = with_wrong_weight(sound, layer, folder / str(len(self.subjects)))
            self.subjects += [Subject(sound), Subject(damaged)]
        assert [each.truth.passed for each in self.subjects] == [True, False, True, False]
        self.stranger = firmware_of(small_cnn(seed=1), "atmega328p")

    def run(self, seed):
        rng, fault = random.Random(seed), list(FAULTS)[seed % len(FAULTS)]
        subject = rng.choice(self.subjects)
        wire = self._wire(fault, subject, rng)
        try:
            end = subject.judge(subject.validate(wire))
        except HostHungError:
            end = "hang"
        except ToolError as error:
            end = NAMED if type(error) in FAULTS[fault] else "other error"
        return Outcome(fault, end, wire.now, wire.injected.total())

    def _wire(self, fault, subject, rng):
        running = self.stranger if fault == "wrong firmware" else subject.firmware
        wire = FaultyLine(running, rng.random())
        events = {
            "reset in mid-run": wire.reset,
            "unplugged": wire.unplug,
            "hard fault": wire.fault,
            "hang": wire.hang,
        }
        if fault in BYTE_FAULTS:
            wire.rates = {fault: rng.uniform(1 / 1000, 1 / 200)}
        elif fault == "all four":
            wire.rates = dict.fromkeys(BYTE_FAULTS, rng.uniform(1 / 1000, 1 / 200) / 4)
        elif fault == "all four, severely":
            wire.rates = dict.fromkeys(BYTE_FAULTS, rng.uniform(1 / 100, 1 / 20) / 4)
        elif fault == "boot noise":
            wire.boot_noise()
        elif fault == "reset on open":
            wire.reset()
        elif fault in events:
            wire.event = events[fault]
            wire.event_cycle = rng.randrange(subject.greeted_at, subject.cycles)
        return wire


def table(outcomes):
    by_fault = defaultdict(list)
    for outcome in outcomes:
        by_fault[outcome.fault].append(outcome)
    yield "| Fault | Runs | Right verdict | Its own error | Anything else | Longest |"
    yield "|---|--:|--:|--:|--:|--:|"
    for fault, runs in (*by_fault.items(), ("total", outcomes)):
        ends = Counter(run.end for run in runs)
        wrong = ", ".join(f"{ends[end]} {end}" for end in WRONG if ends[end]) or 0
        cells = f"{len(runs):,}", f"{ends[RIGHT]:,}", f"{ends[NAMED]:,}", wrong
        longest = f"{max(run.seconds for run in runs):.1f} s"
        yield f"| {' | '.join(map(str, (fault.capitalize(), *cells, longest)))} |"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        results = list(map(Campaign(Path(scratch)).run, range(int(sys.argv[1]))))
    print("\n".join(table(results)))
    damage = sum(run.injected for run in results if run.fault.startswith((*BYTE_FAULTS, "all")))
    print(f"{damage:,} bytes were dropped, flipped, repeated or late")
    sys.exit(any(run.end in WRONG for run in results))
