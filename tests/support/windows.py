"""Small models whose input is a window, and a program that pushes raw values to their libraries."""

import io
import struct
import subprocess
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.machine import write_files
from tests.support.builder import Builder
from tests.support.rare_steps import streaming
from tests.support.runners import SANITIZERS, WARNINGS
from tests.support.steps import RandomBuilder
from tinykiln.conversion.samples import Preprocessing, Sample
from tinykiln.engines.readings import ReadingWindow
from tinykiln.engines.window import SoundWindow
from tinykiln.model.graph import parse

INPUT_TAG = 1000
OUTPUT_TAG = 1001
#: Among blocks, this stands for a call of `model_restart`.
RESTART = None
#: The quantization of an input that spans what front ends give.
FEATURES = (0.1, -128)


def network(rows, width, seed=0, flat=False):
    b = Builder(seed)
    x = b.input((1, rows * width) if flat else (1, rows, width, 1), quantization=FEATURES)
    if not flat:
        x = b.flatten(b.conv(b.conv(x, 4, size=3, name="first"), 2, size=1, name="second"))
    return parse(b.build(b.dense(x, 5, name="last")))


def streaming_network(rows, width):
    """It has state, so it must be given each row once."""
    b = RandomBuilder(0, extreme=0, size=1, channels=width)
    x = streaming(
        b, b.reshape(b.input((1, rows, width), quantization=FEATURES), (1, rows, 1, width))
    )
    return parse(b.build(b.dense(b.flatten(x), 3)))


def toy_front_end(frame, width, seed=0):
    """Two dense layers, with state between them that makes a row depend on earlier frames."""
    b = RandomBuilder(seed, extreme=0, size=1, channels=6)
    x = b.input((1, frame), np.int16, quantization=(1 / 256, 0))
    x = b.op("QUANTIZE", [x], dtype=np.int8, quantization=(0.25, 0), name="narrow")
    x = streaming(b, b.reshape(b.dense(x, 6, name="mix"), (1, 1, 1, 6)))
    return parse(b.build(b.dense(b.flatten(x), width, name="bands")))


def sound_window(graph, frame, hop, width, stride, **fields):
    (tensor,) = graph.inputs.values()
    front_end = toy_front_end(frame, width)
    return SoundWindow(input=tensor, front_end=front_end, hop=hop, stride=stride, **fields)


def reading_window(graph, width, stride, raw, **fields):
    (tensor,) = graph.inputs.values()
    rng = np.random.default_rng(width)
    scale = tensor.scale * rng.choice([-1, 1], width) * 2 ** rng.uniform(-7, 0, width)
    step = Preprocessing(tuple(scale), tuple(scale * rng.uniform(-9000, 9000, width)))
    return ReadingWindow(
        input=tensor, hop=width, stride=stride, step=step, raw=np.dtype(raw), **fields
    )


def noise(window, count, rng):
    """Raw values that make rows of many different bytes."""
    if isinstance(window, SoundWindow):
        return rng.integers(-9000, 9000, count, np.int16)
    line = window.step.line(window.input.scale, window.input.zero_point)
    slope, base = (np.resize(each, count) for each in line)
    return np.clip((rng.uniform(-9, 265, count) - base) / slope, -32768, 32767).astype(window.raw)


def recording(library, invokes, seed=0):
    """Samples whose raw values follow on from each other. Their inputs are only placeholders."""
    pushing = library.pushing
    rng = np.random.default_rng(seed)
    inputs = tuple(np.zeros(each.shape, each.dtype) for each in library.graph.inputs.values())
    blank = Sample(inputs)
    samples = []
    for index in range(invokes):
        raw = noise(pushing.source, pushing.values_before_invoke(first=index == 0), rng)
        samples.append(replace(blank, first=index == 0, raw=raw))
    return samples


def build_pusher(library, folder, stride=0):
    """Gives a function from blocks of raw values to the bytes that come out under each tag."""
    sources = [*write_files(library, folder), Path(__file__).with_name("push_harness.c")]
    program = folder / "pusher"
    defines = ["-DMODEL_TRACE", *(["-DSETS_STRIDE"] if stride else [])]
    options = [*WARNINGS, *SANITIZERS, *defines, "-I", folder, "-o", program]
    subprocess.run(["gcc", *options, *sources], check=True)
    graph = library.graph
    sizes = [next(iter(tensors.values())).nbytes for tensors in (graph.inputs, graph.outputs)]

    def push(blocks):
        data = b"".join(
            struct.pack("<i", -1)
            if block is RESTART
            else struct.pack("<i", len(block)) + block.tobytes()
            for block in blocks
        )
        command = [program, *map(str, [*sizes, stride])]
        stream = io.BytesIO(subprocess.check_output(command, input=data))
        records = defaultdict(bytes)
        while header := stream.read(8):
            tag, count = struct.unpack("<II", header)
            records[tag] += stream.read(count)
        return records

    return push
