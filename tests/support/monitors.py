"""Graphs that stand in for models behind a monitor, and the monitor's C run on the host."""

import subprocess
from pathlib import Path

from tests.support.builder import Builder
from tests.support.runners import SANITIZERS, WARNINGS
from tinykiln.model.graph import Graph

_DRIVER = Path(__file__).with_name("monitor_driver.c")
_HEADER = """
#define MODEL_KEEPS_INPUT 1
const void *model_output(void *, int);
void *model_input(void *, int);
"""


def graph_of(image, *outputs, quantization=(0.1, 0)):
    b = Builder()
    named = {str(n): b.tensor((1, *s), quantization=quantization) for n, s in enumerate(outputs)}
    return Graph((), {"image": b.tensor((1, *image))}, named, b"")


def in_c(monitor, frames, folder):
    sources = monitor.files("model") | {"model.h": _HEADER}
    for name, text in sources.items():
        (folder / name).write_text(text)
    units = _DRIVER, "model_monitor.c"
    subprocess.run(["gcc", *WARNINGS, *SANITIZERS, "-I.", *units], cwd=folder, check=True)
    command = [folder / "a.out", *(str(output.size) for output in frames[0])]
    data = subprocess.check_output(command, input=b"".join(x.tobytes() for f in frames for x in f))
    size = len(data) // len(frames)
    return [monitor.parse(data[at : at + size]) for at in range(0, len(data), size)]


def random_frames(graph, random, count=30):
    """Few distinct values make ties, and low ones make frames with no box."""
    frames = []
    for _ in range(count):
        values = random.integers(-128, random.choice([-60, 128, 128]), random.choice([3, 256]))
        frames.append([random.choice(values, t.shape).astype("b") for t in graph.outputs.values()])
    return frames
