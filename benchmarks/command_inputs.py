"""Generates the models and the data on which `commands.py` times the commands.

python -m benchmarks.command_inputs FOLDER
"""

import sys
import wave
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx

from tests.support.onnx_models import OnnxSketch, opened
from tinykiln.model.operators import tflite_of

SAMPLE_RATE = 16_000
CLASSES = ("go", "other", "stop")
#: The side of the images, and the shapes of one window of features and one of readings.
SIDE = 32
FEATURES = (49, 40)
READINGS = (50, 6)


def _sound(rng: np.random.Generator, label: int) -> np.ndarray:
    """One second of noise with a tone, whose pitch tells the class."""
    pitch = 400 * (1 + label) * rng.uniform(0.9, 1.1)
    tone = np.sin(np.linspace(0, 2 * np.pi * pitch, SAMPLE_RATE, dtype=np.float32))
    return 0.2 * tone + 0.05 * (rng.random(SAMPLE_RATE, np.float32) - 0.5)


def _write_wav(path: Path, labels: Iterable[int], rng: np.random.Generator) -> None:
    """Writes a second of sound for each label."""
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        for label in labels:
            file.writeframes((32767 * _sound(rng, label)).astype(np.int16).tobytes())


def write_clips(folder: Path, count: int) -> None:
    """Writes WAV files of one second, in a subfolder for each class."""
    rng = np.random.default_rng(0)
    for number in range(count):
        label = number % len(CLASSES)
        path = folder / CLASSES[label] / f"{number}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        _write_wav(path, [label], rng)


def write_recording(path: Path, minutes: int) -> None:
    """Writes a WAV file, and beside it labels that mark an event in every ten seconds."""
    rng = np.random.default_rng(0)
    events = range(5, 60 * minutes, 10)
    _write_wav(path, (0 if second in events else 1 for second in range(60 * minutes)), rng)
    lines = [f"{second}\t{second + 1}\t{CLASSES[0]}\n" for second in events]
    path.with_suffix(".txt").write_text("".join(lines), "utf-8")


def write_log(path: Path, lines: int) -> None:
    """Writes the CSV log of a sensor with six axes, whose label changes every 500 lines."""
    rng = np.random.default_rng(0)
    ticks = np.arange(lines)
    labels = ticks // 500 % len(CLASSES)
    waves = 4000 * np.sin(0.2 * (1 + labels) * ticks)
    readings = waves[:, None] + rng.normal(0, 300, (lines, READINGS[1]))
    table = np.column_stack([20 * ticks, readings, labels])
    np.savetxt(path, table, "%d", ",", header="timestamp,ax,ay,az,gx,gy,gz,label", comments="")


def write_images(path: Path, count: int) -> None:
    """Writes labelled images as an `.npz` file. The class is the brightest of their colours."""
    rng = np.random.default_rng(0)
    labels = np.arange(count) % len(CLASSES)
    images = rng.integers(0, 200, (count, SIDE, SIDE, 3), np.uint8)
    images[np.arange(count), :, :, labels] += 50
    np.savez(path, x=images, y=labels)


def write_resnet(path: Path, blocks: int, width: int) -> None:
    """Writes an untrained ONNX model for those images, with two convolutions in each block."""
    sketch = OnnxSketch()
    same = {"pads": [1, 1, 1, 1]}
    x = sketch.Div(sketch.input([1, 3, SIDE, SIDE]), 255.0)
    x = sketch.Relu(sketch.conv(x, 3, width, 3, 3, strides=[2, 2], **same))
    for _ in range(blocks):
        inner = sketch.Relu(sketch.conv(x, width, width, 3, 3, **same))
        x = sketch.Add(x, sketch.Mul(sketch.conv(inner, width, width, 3, 3, **same), 0.3))
    _save_classifier(sketch, x, width, path)


def write_sequence_model(path: Path, window: tuple[int, int]) -> None:
    """Writes an untrained ONNX model for a window of so many rows of so many values."""
    sketch = OnnxSketch()
    width = 32
    x = sketch.Transpose(sketch.input([1, *window]), perm=[0, 2, 1])
    x = sketch.Relu(sketch.conv(x, window[1], width, 3))
    x = sketch.Relu(sketch.conv(x, width, width, 3, strides=[2]))
    _save_classifier(sketch, x, width, path)


def _save_classifier(sketch: OnnxSketch, x: str, width: int, path: Path) -> None:
    pooled = sketch.Flatten(sketch.GlobalAveragePool(x))
    onnx.save(sketch.model(sketch.Softmax(sketch.linear(pooled, width, len(CLASSES)))), path)


def write_float_tflite(path: Path, onnx_file: Path) -> None:
    """Writes an ONNX model again as a float `.tflite` file."""
    model = opened(onnx_file)
    content, _ = tflite_of(model.trace(model.shapes).graph)
    path.write_bytes(content)


def write_all(folder: Path) -> None:
    for count in (1000, 10_000):
        write_clips(folder / f"clips_{count}", count)
    for minutes in (6, 60):
        write_recording(folder / f"minutes_{minutes}.wav", minutes)
    for lines in (100_000, 1_000_000):
        write_log(folder / f"log_{lines}.csv", lines)
    write_images(folder / "images.npz", 500)
    write_resnet(folder / "resnet.onnx", blocks=4, width=32)
    write_resnet(folder / "deep.onnx", blocks=40, width=32)
    write_float_tflite(folder / "resnet_float.tflite", folder / "resnet.onnx")
    write_sequence_model(folder / "words.onnx", FEATURES)
    write_sequence_model(folder / "gestures.onnx", READINGS)


if __name__ == "__main__":
    write_all(Path(sys.argv[1]))
