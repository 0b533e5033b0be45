"""Helium's kernels for ADD, MUL, tables, pooling and reductions give TFLite's bytes."""

import itertools

import numpy as np
import pytest

from tests.support.builder import Builder, random_inputs
from tests.support.helium import assert_exact_on_helium
from tinykiln.cpus import CORTEX_M55
from tinykiln.engines.aot import lowering
from tinykiln.engines.aot.compile import compile_graph
from tinykiln.model.graph import parse

_BYTES = np.arange(-128, 128, dtype=np.int8)
_NAMES = (f"m{number}" for number in itertools.count())


def _is_vector(variant):
    return variant.method.startswith(("vectors of", "gathers of"))


def _library(builder, *outputs, band=None):
    """Each layer has its vector kernel, with the tallest band that is no more than `band`."""

    def chosen(variants):
        variants = list(variants)
        allowed = [each for each in variants if each.band <= (band or each.band)]
        return (max(allowed, key=lambda each: (_is_vector(each), each.band)),)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lowering, "_unbeaten", chosen)
        library = compile_graph(parse(builder.build(*outputs)), CORTEX_M55, name=next(_NAMES))
    assert all(_is_vector(step.variant) for step in library.steps)
    return library


def _assembly(cases):
    return "".join(library.files[f"{library.name}_arm.S"] for library, _ in cases)


def _with_extremes(library):
    """Adds samples that are all at one end of the range, and one whose sums are often ties."""
    samples = random_inputs(library.graph)
    first = samples[0]
    samples += [[np.full_like(values, end) for values in first] for end in (-128, 127)]
    return library, [*samples, [values >> 6 for values in first]]


def _on_every_pair(kind, a, b, output, activation="NONE"):
    builder = Builder()
    inputs = [builder.input((1, 256, 256), quantization=each) for each in (a, b)]
    builder.binary(kind, *inputs, activation, quantization=output)
    return _library(builder), [[values[None] for values in np.meshgrid(_BYTES, _BYTES)]]


@pytest.mark.parametrize("kind", ["ADD", "SUB"])
def test_sums_are_exact_for_every_pair_of_bytes(kind):
    cases = [
        _on_every_pair(kind, (0.0391, -128), (0.1042, 4), (0.0509, -128), "RELU"),
        _on_every_pair(kind, (0.071, 17), (0.0123, -90), (0.083, -5), "RELU6"),
        _on_every_pair(kind, (0.02, 127), (0.03, -128), (0.0004, 0)),
        # Powers of two make many ties, which no linear form rounds as TFLite does.
        _on_every_pair(kind, (1 / 16, 3), (1 / 16, -7), (1 / 8, 1)),
        _on_every_pair(kind, (1 / 8, 0), (1 / 512, 0), (1 / 4, 0), "RELU_N1_TO_1"),
        _on_every_pair(kind, (1.3e-5, 5), (1 / 8, 0), (1 / 4, -3)),
    ]
    assert "vmlas" in _assembly(cases)
    assert "vrshr" in _assembly(cases)
    assert_exact_on_helium(cases)


def test_products_are_exact_for_every_pair_of_bytes():
    cases = [
        _on_every_pair("MUL", (0.0391, -128), (1 / 256, -128), (0.0309, -128), "RELU"),
        _on_every_pair("MUL", (0.071, 17), (0.0123, -90), (0.083, -5), "RELU6"),
        _on_every_pair("MUL", (1 / 16, 3), (1 / 16, -7), (1 / 8, 1)),
        _on_every_pair("MUL", (1 / 16, 127), (1 / 16, -128), (256, 0)),
        _on_every_pair("MUL", (0.5, 0), (0.5, 0), (0.3, 9)),
        _on_every_pair("MUL", (0.5, 0), (0.5, 0), (0.01, 9)),
    ]
    assert_exact_on_helium(cases)


@pytest.mark.parametrize("channels", [1, 3, 16, 37])
def test_operands_broadcast_in_any_way(channels):
    b = Builder(channels)
    shape = (1, 5, 9, channels)
    x = b.input(shape)
    others = [shape, (1, 1, 1, channels), (1, 5, 9, 1), (1, 5, 1, channels), (1, 1, 9, 1), (1,)]
    outputs = [b.add(x, x)]
    for other in others:
        outputs.append(b.mul(x, b.input(other)))
        outputs.append(b.binary("SUB", b.random_constant(other), x, "RELU6"))
    assert_exact_on_helium([_library(b, *outputs, band=band) for band in (2, None)])


def test_a_long_chain_is_one_kernel_though_its_numbers_outnumber_the_registers():
    libraries = []
    for channels, band in ((6, 1), (35, None)):
        b = Builder(channels)
        x = b.input((1, 3, 4, channels))
        scale = b.random_constant((channels,))
        x = b.add(b.mul(x, scale, "RELU_N1_TO_1"), b.random_constant((channels,)), "RELU6")
        b.mul(b.tanh(x), scale)
        libraries.append(_library(b, band=band))
    assert [len(library.steps) for library in libraries] == [1, 1]
    assert_exact_on_helium(libraries)


def test_tables_and_requantization_are_exact_for_every_byte():
    cases = []
    for shape, band in (((1, 7, 37), 2), ((1, 256), None), ((1, 3), None)):
        b = Builder(len(cases))
        x = b.input(shape)
        library = _library(b, b.logistic(x), b.op("QUANTIZE", [x]), band=band)
        cases.append((library, [[np.resize(_BYTES, shape)]]))
    assert_exact_on_helium(cases)


@pytest.mark.parametrize("kind", ["max", "average"])
def test_pooling_is_exact_for_any_window(kind):
    cases = []
    for channels, band in ((1, None), (8, 2), (21, 1), (70, 2), (136, None)):
        b = Builder(channels)
        x = b.input((1, 9, 8, channels), quantization=(0.06, -20))
        outputs = [
            b.pool(x, kind, 2),
            b.pool(x, kind, 3, 2, "SAME", "RELU6"),
            b.pool(x, kind, (8, 1), 1),
            b.pool(x, kind, (5, 11), (2, 3), "SAME"),
        ]
        cases.append(_with_extremes(_library(b, *outputs, band=band)))
    assert_exact_on_helium(cases)


def test_a_maximum_sees_the_padding_that_was_folded_into_it():
    b = Builder()
    x = b.input((1, 6, 6, 5))
    b.pool(b.pad(x, [(0, 0), (1, 1), (2, 1), (0, 0)], fill=40), "max", 3, 1)
    assert_exact_on_helium([_with_extremes(_library(b))])


def test_reductions_are_exact_for_few_pixels_and_for_many():
    cases = []
    shapes = ((5, 3, 1), (16, 16, 37), (257, 1, 6), (3, 2, 150), (50, 42, 3))
    for shape, band in zip(shapes, itertools.cycle((2, None))):
        b = Builder(shape[0])
        x = b.input((1, *shape), quantization=(0.06, -20))
        outputs = [
            b.mean(x),
            b.reduce("SUM", x, (1, 2)),
            b.reduce("REDUCE_MAX", x, (1, 2)),
            b.pool(x, "average", shape[:2]),
            b.pool(x, "max", shape[:2], activation="RELU6"),
        ]
        cases.append(_with_extremes(_library(b, *outputs, band=band)))
    assert_exact_on_helium(cases)


@pytest.mark.parametrize(("compiler", "level"), [("gcc", "-O0"), ("clang", "-Os")])
def test_interrupts_change_no_result(compiler, level):
    b = Builder()
    x = b.input((1, 12, 11, 7))
    x = b.add(x, b.logistic(x))
    x = b.pool(b.mul(x, b.mean(x, keep_dims=True)), "average", 3, 1, "SAME")
    assert_exact_on_helium([_library(b)], compiler, (level,), interrupts=True)


@pytest.mark.parametrize(("compiler", "level"), [("gcc", "-O3"), ("clang", "-O0")])
def test_copies_and_fills_of_any_length_are_exact(compiler, level):
    libraries = []
    for channels in (1, 16, 67):
        b = Builder(channels)
        x = b.input((1, 3, 5, channels))
        padded = b.pad(x, [(0, 0), (1, 2), (2, 1), (0, 3)])
        graph = parse(b.build(padded, b.concatenate([x, x, x], axis=2), x))
        libraries.append(compile_graph(graph, CORTEX_M55, name=next(_NAMES)))
    assert_exact_on_helium(libraries, compiler, (level,))
