"""Words from a small formant synthesizer, saved as different recorders would save them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

RATE = 16_000
#: The class of everything that is no keyword: the room alone, and other syllables.
OTHER = "background"


class Phone(NamedTuple):
    seconds: float
    #: The first three resonances of the mouth, in hertz.
    formants: tuple[float, float, float]
    #: How loud the voice is, and how loud the hiss of air.
    voice: float = 1
    hiss: float = 0


EE = Phone(0.09, (280, 2250, 2900))
EH = Phone(0.14, (550, 1800, 2500))
AH = Phone(0.16, (720, 1100, 2450))
OH = Phone(0.14, (520, 900, 2400))
OO = Phone(0.09, (330, 800, 2250))
ER = Phone(0.14, (470, 1350, 1700))
N = Phone(0.08, (250, 1400, 2300), voice=0.3)
S = Phone(0.14, (400, 1700, 2600), voice=0, hiss=0.25)
CLOSED = Phone(0.06, (300, 1000, 2300), voice=0)

KEYWORDS = {"yes": (EE, EH, S), "no": (N, OH, OO), "stop": (S, CLOSED, AH, CLOSED)}
OTHER_WORDS = ((AH, EE), (OO, ER), (N, EE), (S, EE), (ER, N), (EH, N, AH))
#: A sample rate, the number of channels, and the width of a sample.
RECORDERS = ((16_000, 1, "PCM_16"), (44_100, 2, "PCM_16"), (48_000, 1, "PCM_24"))

_BANDWIDTH = 90
_HARMONICS = 24
#: From one word of a talk to the next.
_PAUSE_SECONDS = 3


def say(word: Sequence[Phone], random: np.random.Generator) -> np.ndarray:
    """A word by a speaker with a pitch, a size of mouth, a speed and a loudness of their own."""
    lengths = np.array([phone.seconds for phone in word]) * random.uniform(0.8, 1.25, len(word))
    middles = np.cumsum(lengths) - lengths / 2
    time = np.arange(0, lengths.sum(), 1 / RATE)

    def glide(values: Sequence[float]) -> np.ndarray:
        return np.interp(time, middles, values)

    pitch = random.uniform(95, 230) * (1 + random.uniform(-0.4, 0.3) * time)
    harmonics = np.arange(1, _HARMONICS + 1)[:, None]
    mouth = random.uniform(0.9, 1.15)
    strengths = sum(
        1 / (1 + ((harmonics * pitch - mouth * glide(formant)) / _BANDWIDTH) ** 2) / number
        for number, formant in enumerate(zip(*(phone.formants for phone in word), strict=True), 1)
    )
    voice = (strengths * np.sin(harmonics * np.cumsum(2 * np.pi * pitch / RATE))).sum(axis=0)
    hiss = np.diff(random.normal(size=len(time) + 1))
    sound = voice * glide([phone.voice for phone in word]) + hiss * glide([p.hiss for p in word])
    fade = np.minimum(np.minimum(time, time[::-1]) / 0.02, 1)
    return sound * fade / np.abs(sound).max() * random.uniform(0.1, 0.7)


def clip(label: str, random: np.random.Generator) -> np.ndarray:
    """From 0.7 to 1 second of a room, with the word somewhere in it."""
    sound = random.normal(0, random.uniform(0.0005, 0.01), int(random.uniform(0.7, 1) * RATE))
    if label == OTHER and random.random() < 0.3:
        return sound
    word = KEYWORDS.get(label) or OTHER_WORDS[random.integers(len(OTHER_WORDS))]
    speech = say(word, random)
    start = random.integers(len(sound) - len(speech))
    sound[start : start + len(speech)] += speech
    return sound


def save_clips(root: str, each: int, seed: int) -> None:
    """A subfolder for each class."""
    random = np.random.default_rng(seed)
    for label in (*KEYWORDS, OTHER):
        Path(root, label).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            rate, channels, width = RECORDERS[number % len(RECORDERS)]
            sound = soxr.resample(clip(label, random), RATE, rate)
            path = Path(root, label, f"{number:03}.wav")
            soundfile.write(path, np.tile(sound[:, None], channels), rate, width)


def save_talk(root: str, count: int, seed: int) -> None:
    """One long recording with pauses, and the labels of its keywords as Audacity exports them."""
    random = np.random.default_rng(seed)
    words = [*KEYWORDS.items(), *((OTHER, word) for word in OTHER_WORDS)]
    sound = random.normal(0, 0.003, (count * _PAUSE_SECONDS + 1) * RATE)
    lines = []
    for number in range(count):
        label, word = words[random.integers(len(words))]
        speech = say(word, random)
        start = int((number * _PAUSE_SECONDS + random.uniform(1, 1.5)) * RATE)
        sound[start : start + len(speech)] += speech
        if label != OTHER:
            lines.append(f"{start / RATE:.3f}\t{(start + len(speech)) / RATE:.3f}\t{label}\n")
    Path(root).mkdir(exist_ok=True)
    soundfile.write(Path(root, "talk.wav"), sound, RATE)
    Path(root, "talk.txt").write_text("".join(lines))
