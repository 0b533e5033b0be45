"""Small models, and firmware around them, for the tests of images, devices and commands."""

import shutil
from dataclasses import replace
from functools import cache
from importlib.resources import files

import numpy as np
from elftools.elf.elffile import ELFFile

from tests.support.builder import Builder, random_inputs
from tests.support.random_graphs import random_model
from tinykiln import device
from tinykiln.conversion.samples import Sample
from tinykiln.engines import compile_graph
from tinykiln.linking import link
from tinykiln.linking.elf import symbols
from tinykiln.model.graph import parse
from tinykiln.targets import load_board


@cache
def small_cnn(seed=0):
    """Fits every board. Its layers are `first`, `middle` and `last`, and a softmax."""
    b = Builder(seed)
    x = b.conv(b.input((1, 12, 12, 1)), 4, size=3, stride=2, activation="RELU", name="first")
    x = b.conv(x, 6, size=3, stride=2, name="middle")
    return b.build(b.softmax(b.dense(b.flatten(x), 5, name="last")))


@cache
def wide_cnn():
    """Its inner layers are much larger than its input, so a slower plan saves RAM."""
    b = Builder(0)
    x = b.conv(b.input((1, 24, 24, 1)), 16, size=3, name="wide")
    x = b.conv(b.depthwise(x, size=3), 16, size=1)
    return b.build(b.dense(b.mean(x), 4))


@cache
def heavy_dense(inputs, units):
    b = Builder(0)
    return b.build(b.dense(b.dense(b.input((1, inputs)), units, name="heavy"), 2, name="light"))


@cache
def mixed_edges():
    """Two inputs and two outputs, of three types, that each span several chunks."""
    b = Builder(0)
    floats, raw = b.input((1, 700), np.float32), b.input((1, 700), np.uint8)
    parts = [b.op("QUANTIZE", [x], dtype=np.int8, quantization=(0.05, 0)) for x in (floats, raw)]
    total = b.add(*parts)
    return b.build(b.op("DEQUANTIZE", [total], dtype=np.float32), b.dense(total, 3))


@cache
def stateful():
    return random_model(3, length=1, size=6, channels=4, steps=["svdf"], extreme=0)


def firmware_of(model, board, **options):
    board = load_board(board)
    return link(compile_graph(parse(model), board.cpu, **options), board)


def with_invoke(firmware, body):
    """The same firmware, but for a model whose invoke is the given C."""
    source = f"""#include "model.h"
        int model_init(void *arena) {{ return 0; }}
        void *model_input(void *arena, int index) {{ return arena; }}
        const void *model_output(void *arena, int index) {{ return arena; }}
        int model_invoke(void *arena) {{ {body}; return 0; }}"""
    sources = {"model.h": firmware.library.files["model.h"], "model.c": source}
    return link(replace(firmware.library, files=sources), firmware.board)


def with_wrong_weight(firmware, layer, folder):
    """A copy whose ELF has one bit flipped, amid the largest constant of a layer."""
    shutil.copytree(firmware.folder, folder)
    copy = replace(firmware, folder=folder)
    names = {name for step in firmware.library.steps if layer in step.name for name in step.symbols}
    if any(step.external_bytes for step in firmware.library.steps if layer in step.name):
        names = {"model_external_weights"}
    spans = [span for name, span in symbols(copy.elf) if name in names]
    weights = max(spans, key=len)
    with copy.elf.open("r+b") as file:
        (offset,) = ELFFile(file).address_offsets(weights[len(weights) // 2])
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 0x80]))
    return copy


def validate_on(line, firmware, count=3):
    samples = [Sample(inputs) for inputs in random_inputs(firmware.library.graph, count)]
    return device.compare(device.connect(line, firmware), lambda: samples, count)


def board_text(name):
    return files("tinykiln.boards").joinpath(f"{name}.toml").read_text()


def fake_program(folder, name, script):
    """A shell script that stands in for a program, once `folder` is on PATH."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return folder / name


def board_from(folder, text):
    (folder / "mine.toml").write_text(text)
    return load_board(folder / "mine.toml")
