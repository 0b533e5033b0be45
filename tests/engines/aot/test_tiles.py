"""Depthwise layers in tiles, on the AVR and the Cortex-M0+, and the assembly files of both."""

import itertools
import re
import subprocess

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from tests.support.builder import Builder, random_inputs
from tests.support.small_cores import assert_exact, machine_for
from tinykiln.cpus import AVR, CORTEX_M0PLUS
from tinykiln.engines import compile_graph
from tinykiln.engines.aot.backends import backend_for
from tinykiln.engines.aot.backends.avr.dot import Dot
from tinykiln.engines.aot.backends.portable.tiles import Clamp
from tinykiln.engines.aot.compile import lower
from tinykiln.engines.aot.symbols import Symbols
from tinykiln.model.graph import parse
from tinykiln.tools import catalog

on_both = pytest.mark.parametrize("target", ["atmega1284p", "cortex-m0plus"])
CLAMPS = (Clamp(-128, -128, 127), Clamp(3, -128, 127), Clamp(-20, -20, 90))


def tiled_steps(machine):
    return [step for step in machine.library.steps if "tiles" in step.variant.method]


def random_depthwise(b, most_channels):
    """A layer on an input of its own: an image, a row or a sequence."""

    def axis(length):
        size = b.pick([1, 2, 3, 3, 4, 5, 7] if length < 10 else [2, 3, 5, 9, 15, 16, 21, 32])
        return size, b.pick([1, 1, 2, 3]), b.pick([1, 1, 1, 2, 3] if size < 9 else [1])

    lengths = b.pick([(b.pick([2, 5]), b.pick([3, 4, 5, 6, 7, 9])), (2, 19), (b.pick([13, 34]), 1)])
    size, stride, dilation = zip(*(axis(n) if n > 1 else (1, 1, 1) for n in lengths), strict=True)
    fits = all((k - 1) * d < n for k, d, n in zip(size, dilation, lengths, strict=True))
    channels = b.pick([count for count in (1, 2, 3, 8, 22, 65, 256, 301) if count <= most_channels])
    return b.depthwise(
        b.input((1, *lengths, channels)),
        size,
        stride,
        dilation,
        padding=b.pick(["SAME", "VALID"]) if fits else "SAME",
        activation=b.pick(["NONE", "RELU", "RELU6"]),
        multiplier=b.pick([1, 1, 2, 3]) if channels < 22 else 1,
    )


@on_both
@pytest.mark.parametrize("seed", range(6))
def test_random_depthwise_layers_are_exact(target, seed):
    b = Builder(seed, extreme=0.05)
    model = b.build(*(random_depthwise(b, 22) for _ in range(6)))
    machine = machine_for(model, target, ("-Os", "-O2", "-O0")[seed % 3])
    assert tiled_steps(assert_exact(machine))


@on_both
@pytest.mark.parametrize(("channels", "size"), [(256, 3), (301, (2, 5))])
def test_columns_may_lie_further_apart_than_an_instruction_reaches(target, channels, size):
    b = Builder(0)
    machine = machine_for(b.build(b.depthwise(b.input((1, 3, 7, channels)), size)), target)
    assert tiled_steps(assert_exact(machine))


@on_both
@pytest.mark.parametrize(
    ("zero_point", "activation"), [(-128, "RELU"), (9, "NONE"), (-20, "RELU6"), (127, "NONE")]
)
def test_estimated_results_are_exact_for_every_shift_and_tie(target, zero_point, activation):
    b = Builder(0)
    factors = np.outer([0.5, 0.75, 0.9999], 0.5 ** np.array([*range(1, 18), 24, 31])).ravel()
    # Sums lie around a tie, on either side of zero, and some are far enough out to saturate.
    ties = np.resize([20.5, -20.5, 0, 255.5, -127.5, 511.5, 100.5], len(factors))
    biases = (ties / factors).clip(-8_000_000, 8_000_000).astype(np.int32)
    x = b.input((1, 8, 17, len(factors)), quantization=(1.0, 0))
    weights = np.broadcast_to([[127], [1]], (1, 1, 2, len(factors)))
    constants = [
        b.constant(weights, np.int8, (factors, 0), quantized_axis=3),
        b.constant(biases, np.int32, (factors, 0)),
    ]
    b.op(
        "DEPTHWISE_CONV_2D",
        [x, *constants],
        (1, 8, 16, len(factors)),
        padding="VALID",
        stride_h=1,
        stride_w=1,
        depth_multiplier=1,
        fused_activation_function=activation,
        quantization=(1.0, zero_point),
    )
    machine = machine_for(b.build(), target)
    wide = random_inputs(machine.library.graph, 4)
    # With a first input of 0 or -1, the second one steps through the sums near the bias.
    near = [[np.where(np.arange(17)[:, None] % 2, each, each >> 7)] for (each,) in wide]
    assert tiled_steps(assert_exact(machine, wide + near))


def test_a_tile_reads_its_stream_wherever_a_64_kib_boundary_cuts_it():
    b = Builder(0)
    model = b.build(b.depthwise(b.input((1, 9, 12, 2)), activation="RELU"))
    first = machine_for(model, "atmega2560")
    (stream,) = (first.addresses[name] for name in tiled_steps(first)[0].symbols)
    # Into the first channel's weights, its quick scale and its exact one, and just after those.
    for cut in (6, 14, 18, 22):
        machine = machine_for(model, "atmega2560", ballast=65536 - stream - cut)
        assert_exact(machine, random_inputs(machine.library.graph, 8))


def every_tile_function(cpu):
    b = Builder(1)
    graph = parse(b.build(*(random_depthwise(b, 301) for _ in range(24))))
    kernels = lower(graph, backend_for(cpu)).kernels
    codes = [variant.code() for kernel in kernels for variant in kernel.variants[:3]]
    return [function for code in codes for function in getattr(code, "functions", ())]


def every_dot_function():
    shapes = itertools.product((1, 2, 3, 4, 7, 9, 25, 1030), (1, 3, 7, 1031), (1, 2, 4), (1, 5))
    for index, (length, channels, group, step) in enumerate(shapes):
        yield Dot(length, channels, group, step, slides=group == 1)
        yield Dot(length, channels, group, step, group == 1, CLAMPS[index % len(CLAMPS)])


def link(tmp_path, cpu, functions, command):
    backend = backend_for(cpu)
    symbols = Symbols("model", backend)
    symbols.assembly.update({function: ["layer"] for function in functions})
    source = tmp_path / "all.S"
    source.write_text(backend.render("library/assembly.S.j2", name="model", symbols=symbols))
    subprocess.run([*command, "-nostdlib", "-Wl,-e,0", source, "-o", tmp_path / "all"], check=True)
    with (tmp_path / "all").open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        sizes = {symbol.name: symbol["st_size"] for symbol in table.iter_symbols()}
    return [sizes[f"model_{function.name}"] for function in functions]


@pytest.mark.parametrize("make", [every_dot_function, lambda: every_tile_function(AVR)])
def test_no_avr_branch_is_out_of_range_for_any_shape(tmp_path, make):
    functions = list(dict.fromkeys(make()))
    sizes = link(tmp_path, AVR, functions, [catalog.AVR_GCC.require(), "-mmcu=atmega2560"])
    assert len(functions) > 20
    assert [function.code_bytes for function in functions] == pytest.approx(sizes, rel=0.25)


def test_no_cortex_m0plus_branch_is_out_of_range_for_any_shape(tmp_path):
    functions = list(dict.fromkeys(every_tile_function(CORTEX_M0PLUS)))
    command = [catalog.ARM_GCC.require(), *CORTEX_M0PLUS.flags]
    sizes = link(tmp_path, CORTEX_M0PLUS, functions, command)
    assert len(functions) > 20
    assert [function.code_bytes for function in functions] == pytest.approx(sizes, rel=0.25)


def test_a_depth_multiplier_with_32_bit_sums_links_and_is_exact():
    b = Builder(0)
    x = b.depthwise(b.input((1, 5, 5, 2)), (2, 4), multiplier=2, bias=np.full(4, 2**24))
    assert_exact(machine_for(b.build(x), "atmega328p"))


def named_model():
    b = Builder(0)
    x = b.depthwise(b.input((1, 8, 8, 4)), name="odd* name\\\n#error")
    return parse(b.build(b.conv(x, 8, name="second")))


@pytest.mark.parametrize(
    ("cpu", "file", "command"),
    [
        (AVR, "model_avr.S", ["avr-gcc", "-mmcu=atmega328p"]),
        (AVR, "model_avr.S", ["avr-gcc", "-mmcu=atmega2560", "-g"]),
        (CORTEX_M0PLUS, "model_m0.S", ["arm-none-eabi-gcc", *CORTEX_M0PLUS.flags]),
        (CORTEX_M0PLUS, "model_m0.S", ["clang", "--target=thumbv6m-none-eabi"]),
    ],
)
def test_assembly_names_its_layers_and_has_call_frames_that_take_no_flash(
    tmp_path, cpu, file, command
):
    text = compile_graph(named_model(), cpu).files[file]
    assert "Called by odd_ name__#error." in text
    assert "Called by second." in text

    def sections(source):
        (tmp_path / "a.S").write_text(source)
        subprocess.run([*command, "-c", "a.S"], cwd=tmp_path, check=True)
        with (tmp_path / "a.o").open("rb") as stream:
            found = list(ELFFile(stream).iter_sections())
            loaded = {each.name: each.data() for each in found if each["sh_flags"] & 2}
            return loaded, [each.name for each in found]

    loaded, names = sections(text)
    assert ".debug_frame" in names
    assert loaded == sections(re.sub(r"(?m)^ +\.cfi_.*$", "", text))[0]
