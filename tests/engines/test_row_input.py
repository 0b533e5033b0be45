from dataclasses import replace

import numpy as np
import pytest

from tests.support import windows
from tests.support.builder import Builder
from tests.support.random_graphs import random_graph
from tinykiln import device
from tinykiln.conversion.int8_inputs import with_camera
from tinykiln.conversion.samples import Camera, Preprocessing, Record, random_samples
from tinykiln.cpus import GENERIC
from tinykiln.engines import compile_graph, row_input_of
from tinykiln.engines.reference import LibraryReference
from tinykiln.errors import InputError
from tinykiln.linking import link
from tinykiln.model.graph import parse
from tinykiln.targets import load_board


def image_model(shape=(13, 11, 3), dtype=np.int8, step=None):
    """Its input covers the values from 0 to 1, and its record takes pixels to those."""
    b = Builder(0)
    quantization = {np.int8: (1 / 255, -128), np.uint8: (1 / 255, 0)}.get(dtype)
    x = b.input((1, *shape), dtype, quantization, name="image")
    if dtype != np.int8:
        x = b.op("QUANTIZE", [x], dtype=np.int8, quantization=(1 / 255, -128))
    x = b.depthwise(b.conv(x, 8, size=3, name="first"), size=3, stride=2)
    graph = parse(b.build(b.dense(b.mean(b.conv(x, 8, size=1)), 5)))
    record = Record({"image": step or Preprocessing.of_range(0, 1)})
    return replace(graph, metadata={Record.KEY: record.encode()})


def by_rows(graph, camera=None, cpu=GENERIC, **options):
    graph = with_camera(graph, camera)
    return compile_graph(graph, cpu, row_input=row_input_of(graph), **options)


def raw_of(sample):
    return sample.inputs[0].ravel() if sample.raw is None else sample.raw


def in_blocks(values, seed):
    cuts = np.random.default_rng(seed).integers(0, len(values), len(values) // 9)
    return np.split(values, np.sort(cuts))


def assert_exact_when_pushed(library, folder):
    """Frames in blocks of any length, and whole, give the reference's bytes at every step."""
    samples = list(random_samples(library.graph, 2, 0))
    reference = LibraryReference(library)
    runs = [
        {tensor: value.copy() for tensor, value in reference.run(each.inputs).items()}
        for each in samples
    ]
    push = windows.build_pusher(library, folder)
    first, second = map(raw_of, samples)
    records = push([*in_blocks(first, 0), second])
    for index, step in enumerate(library.steps):
        if step.tensor is not None:
            assert records[index] == b"".join(map(step.expected, runs)), step.name
    output = next(iter(library.graph.outputs.values()))
    assert records[windows.OUTPUT_TAG] == b"".join(run[output].tobytes() for run in runs)

    # A frame that is abandoned at any point leaves no trace, in recurrent state either.
    blocks = [first]
    for length in (1, len(first) // 2 + 1, len(first) - 1):
        blocks += [first[: min(length, len(first) - 1)], windows.RESTART]
    assert push([*blocks, second])[windows.OUTPUT_TAG] == records[windows.OUTPUT_TAG]
    return records


@pytest.mark.parametrize("seed", range(10))
def test_any_model_takes_its_input_by_rows(seed, tmp_path):
    graph = random_graph(seed)
    library = by_rows(graph, optimize=("balanced", "speed", "ram", "flash")[seed % 4])
    if len(graph.inputs) == 1:
        assert_exact_when_pushed(library, tmp_path)
    else:
        assert validate(link(library, load_board("host"))).passed


@pytest.mark.parametrize("optimize", ["balanced", "speed", "ram", "flash"])
def test_the_image_never_exists_whole(optimize):
    graph = image_model((64, 64, 3))
    library = by_rows(graph, optimize=optimize)
    assert all(block.kind != "tensor" for block in library.blocks if block.maker == 0)
    assert library.groups[0].kind == "arrival" and len(library.groups[0].steps) > 1


def test_rows_save_most_of_the_ram_that_the_input_took():
    graph = image_model((64, 64, 3))
    whole = compile_graph(graph, GENERIC, optimize="ram").arena_bytes
    assert by_rows(graph, optimize="ram").arena_bytes < whole - 0.7 * 64 * 64 * 3


def test_a_kept_input_shows_what_the_camera_gave(tmp_path):
    camera = Camera.of("32x24:uyvy", None)
    library = by_rows(image_model(), camera, keep_input=True)
    records = assert_exact_when_pushed(library, tmp_path)
    inputs = [sample.inputs[0].tobytes() for sample in random_samples(library.graph, 2, 0)]
    assert records[windows.INPUT_TAG] == b"".join(inputs)


@pytest.mark.parametrize(
    ("camera", "crop", "shape", "dtype"),
    [
        ("40x30:rgb565le", None, (13, 11, 3), np.int8),
        ("40x30:rgb565be", "29x17+10+13", (13, 11, 1), np.uint8),
        ("40x30:yuyv", "33x26+3+1", (13, 11, 3), np.float32),
        ("40x30:uyvy", "40x30", (13, 11, 1), np.int8),
        ("11x13:grey", None, (13, 11, 3), np.int8),
        ("200x190:rgb888", "199x187+0+0", (6, 5, 3), np.int8),
    ],
)
def test_a_camera_frame_gives_the_hosts_input_to_the_byte(camera, crop, shape, dtype, tmp_path):
    camera = Camera.of(camera, crop)
    by_channel = Preprocessing((1 / 255, 1 / 300, 1 / 400)[: shape[2]], (0.0, 0.1, 0.2)[: shape[2]])
    graph = image_model(shape, dtype, by_channel)
    assert_exact_when_pushed(by_rows(graph, camera), tmp_path)


def validate(firmware):
    samples = list(random_samples(firmware.library.graph, 2, 0))
    with device.emulate(firmware) as line:
        return device.compare(device.connect(line, firmware), lambda: samples, len(samples))


@pytest.mark.parametrize("board", ["atmega328p", "mps3_an547"])
def test_validation_sends_a_cameras_rows(board):
    board = load_board(board)
    camera = Camera.of("24x20:yuyv", None)
    library = by_rows(image_model(), camera, board.cpu, optimize="ram")
    firmware = link(library, board)
    result = validate(firmware)
    assert result.passed and result.layers == len(library.steps)


def test_another_input_may_be_written_before_the_rows_come():
    b = Builder(0)
    image = b.input((1, 24, 8, 3), name="a")
    other = b.input((1, 22, 6, 4), name="b")
    side = b.conv(other, 4, size=1)
    graph = parse(b.build(b.add(b.conv(image, 4, size=3, padding="VALID"), side), side))
    library = by_rows(graph, optimize="ram")
    assert len(library.groups[0].steps) == 2
    assert validate(link(library, load_board("host"))).passed


def test_an_input_that_was_made_for_scaled_pixels_needs_their_range():
    graph = replace(image_model(), metadata={})
    with pytest.raises(InputError, match="cannot hold a camera's pixels") as raised:
        by_rows(graph, Camera.of("40x30:grey", None))
    assert "--input-range" in raised.value.hint
