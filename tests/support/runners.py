"""Runs compiled libraries, and holds their bytes equal to TFLite Micro's."""

import io
import struct
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.machine import Machine, link, write_files
from tests.support.builder import random_inputs
from tests.support.oracle import oracle
from tinykiln.cpus import CORTEX_M4, GENERIC
from tinykiln.engines import compile_graph
from tinykiln.model.reference import Reference

WARNINGS = ("-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror")
SANITIZERS = ("-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def expected_tensors(graph, samples):
    """Every tensor of each sample, from our reference once TFLite Micro has agreed with it."""
    reference, runs = Reference(graph), []
    for sample, theirs in zip(samples, oracle(graph, samples), strict=True):
        ours = {tensor: value.copy() for tensor, value in reference.run(sample).items()}
        for tensor, value in theirs.items():
            np.testing.assert_array_equal(ours[tensor], value, tensor.name)
        runs.append(ours)
    return runs


def run_on_host(library, samples, flags=SANITIZERS, compiler="gcc"):
    """The bytes of each step and then of each output, over all samples. The arena is exact."""
    graph = library.graph
    sizes = [tensor.nbytes for tensor in (*graph.inputs.values(), *graph.outputs.values())]
    with tempfile.TemporaryDirectory() as folder:
        sources = [*write_files(library, Path(folder)), Path(__file__).with_name("harness.c")]
        program = Path(folder, "harness")
        options = [*WARNINGS, *flags, "-DMODEL_TRACE", "-I", folder, "-o", program]
        subprocess.run([compiler, *options, *sources], check=True)
        data = b"".join(b"!" + b"".join(x.tobytes() for x in sample) for sample in samples)
        command = [program, *map(str, [len(library.steps), *sizes])]
        output = subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout
    records, stream = defaultdict(bytearray), io.BytesIO(output)
    while header := stream.read(8):
        tag, count = struct.unpack("<II", header)
        records[tag] += stream.read(count)
    return records


def assert_exact_on_host(graph, samples=None, flags=SANITIZERS, compiler="gcc", **options):
    """Every step that stands for a tensor is compared, as well as the outputs."""
    samples = samples or random_inputs(graph)
    library = compile_graph(graph, GENERIC, **options)
    runs, records = expected_tensors(graph, samples), run_on_host(library, samples, flags, compiler)
    for index, step in enumerate(library.steps):
        if step.tensor is not None:
            assert records[index] == b"".join(step.expected(run) for run in runs), step.name
    for index, tensor in enumerate(graph.outputs.values(), len(library.steps)):
        assert records[index] == b"".join(run[tensor].tobytes() for run in runs), tensor.name
    return library


def assert_exact_on_arm(graph, core=CORTEX_M4, samples=None, flags=("-O2",), **options):
    samples = samples or random_inputs(graph)
    library = compile_graph(graph, core, **options)
    machine = Machine(library, core, link(library, core, (*WARNINGS, *flags)))
    for sample, run in zip(samples, expected_tensors(graph, samples), strict=True):
        for tensor, value in zip(graph.outputs.values(), machine.run(sample), strict=True):
            np.testing.assert_array_equal(value, run[tensor].ravel(), tensor.name)
    assert machine.stack_bytes <= library.stack_bytes
    return library
