"""What an accelerometer and a gyroscope on a wrist would log, in their own 16-bit counts."""

from pathlib import Path

import numpy as np

RATE = 50
#: The counts in 1 g at a range of 4 g, and in a degree a second at a range of 2,000.
_COUNTS = np.array([8192] * 3 + [16.4] * 3)
#: The noise of each channel, in g and in degrees a second.
_NOISE = np.array([0.03] * 3 + [4] * 3)
GESTURES = ("circle", "knock", "still", "twist", "wave")


def session(gesture: str, seconds: int, random: np.random.Generator) -> np.ndarray:
    """Someone repeats a gesture, at a pace, with a strength and at a tilt of their own."""
    count = seconds * RATE
    pace = random.uniform(1.2, 2.2) + np.cumsum(random.normal(0, 0.005, count))
    phase = random.uniform(0, 2 * np.pi) + np.cumsum(2 * np.pi * pace / RATE)
    sine = np.sin(phase)
    cosine = np.cos(phase)
    knocks = np.maximum(sine, 0) ** 12
    rest = np.zeros(count)
    channels = {
        "circle": (0.6 * sine, 0.6 * cosine, rest, 40 * cosine, 40 * sine, rest),
        "knock": (rest, rest, 1.8 * knocks, rest, 90 * cosine * knocks, rest),
        "still": (rest,) * 6,
        "twist": (rest, 0.4 * sine, rest, 350 * cosine, rest, rest),
        "wave": (rest, 0.8 * sine, rest, rest, rest, 200 * cosine),
    }[gesture]
    motion = np.column_stack(channels) * random.uniform(0.6, 1.3)
    down = np.array([0, 0, 1]) + random.normal(0, 0.2, 3)
    motion[:, :3] += down / np.linalg.norm(down)
    return np.round((motion + random.normal(0, _NOISE, motion.shape)) * _COUNTS).astype(int)


def save_logs(root: str, sessions: int, seconds: int, seed: int) -> None:
    """A subfolder for each gesture, with a file for each session and a line for each reading."""
    random = np.random.default_rng(seed)
    for gesture in GESTURES:
        Path(root, gesture).mkdir(parents=True, exist_ok=True)
        for number in range(sessions):
            readings = session(gesture, seconds, random)
            clock = np.arange(len(readings)) * 1000 // RATE
            np.savetxt(
                Path(root, gesture, f"session_{number}.csv"),
                np.column_stack([clock, readings]),
                fmt="%d",
                delimiter=",",
                header="millis,ax,ay,az,gx,gy,gz",
                comments="",
            )
