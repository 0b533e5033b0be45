import ctypes
import subprocess

import numpy as np
import pytest
from PIL import Image

from tests.support.runners import WARNINGS
from tinykiln.conversion.samples import Preprocessing, Record, quantized
from tinykiln.engines.preprocess import preprocess_header
from tinykiln.model.graph import Graph, Tensor

#: By name: channels, scale, zero point and preprocessing.
INPUTS = {
    "colour": (3, 0.0186, -14, Preprocessing((0.01712, 0.01751, 0.01743), (-2.118, -2.036, -1.8))),
    "grey": (1, 1 / 255, -128, Preprocessing((1 / 255,))),
    "imu */": (4, 0.03, 5, Preprocessing((1 / 8192, -1 / 131, 40.0, 0.0), (0.0, 1.0, -4e4, 2.0))),
}
SYMBOLS = ("colour", "grey", "imu")
RECORD = Record({name: each[3] for name, each in INPUTS.items()})
PIXELS = 2**16
TYPES = {"uint8": "uint8_t", "int16": "int16_t", "rgb565": "uint16_t", "float": "float"}


def graph_of(*names):
    tensors = {
        name: Tensor(name, (1, 1, PIXELS, depth), np.dtype("i1"), np.float32([scale]), np.r_[zero])
        for name, (depth, scale, zero, _) in INPUTS.items()
        if name in names
    }
    record = Record({name: RECORD.step(name) for name in names})
    return Graph((), tensors, tensors, b"", {Record.KEY: record.encode()})


def source(folder, kinds):
    [(name, text)] = preprocess_header(graph_of(*INPUTS), "cam").items()
    (folder / name).write_text(text)
    calls = [
        f"void {symbol}_{kind}(void *out, const {TYPES[kind]} *raw, size_t count)"
        f"{{ cam_input_{symbol}_from_{kind}(out, raw, count); }}\n"
        for symbol in SYMBOLS
        for kind in kinds
        if (symbol, kind) != ("imu", "rgb565")
    ]
    (folder / "calls.c").write_text(f'#include "{name}"\n' + "".join(calls))
    return folder / "calls.c"


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    folder = tmp_path_factory.mktemp("preprocess")
    trap = ("-fsanitize=undefined", "-fsanitize-undefined-trap-on-error", "-shared", "-fPIC")
    subprocess.run(
        ["gcc", *WARNINGS, *trap, source(folder, TYPES), "-o", folder / "c.so"], check=True
    )
    library = ctypes.CDLL(folder / "c.so")

    def call(name, kind, raw):
        out = np.zeros(PIXELS * INPUTS[name][0], np.int8)
        function = getattr(library, f"{name.split()[0]}_{kind}")
        function(*(ctypes.c_void_p(each) for each in (out.ctypes.data, raw.ctypes.data, raw.size)))
        return out

    return call


def host(name, raw):
    return quantized((raw,), graph_of(name), RECORD)[0].ravel()


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("kind", ["uint8", "int16"])
def test_the_c_helper_equals_the_host_on_every_raw_value(device, name, kind):
    raw = np.arange(PIXELS).repeat(INPUTS[name][0]).astype(kind)
    np.testing.assert_array_equal(device(name, kind, raw), host(name, raw))


@pytest.mark.parametrize(("name", "mode"), [("colour", "RGB"), ("grey", "L")])
def test_every_rgb565_pixel_gives_what_its_image_would_on_the_host(device, name, mode):
    raw = np.arange(PIXELS, dtype=np.uint16)
    red, green, blue = raw >> 11, raw >> 5 & 63, raw & 31
    colours = [red << 3 | red >> 2, green << 2 | green >> 4, blue << 3 | blue >> 2]
    image = Image.fromarray(np.uint8(colours).T[None].copy()).convert(mode)
    np.testing.assert_array_equal(device(name, "rgb565", raw), host(name, np.array(image)))


@pytest.mark.parametrize("name", INPUTS)
def test_the_float_helper_is_within_a_step_of_the_host(device, name):
    raw = np.random.default_rng(0).normal(0, 700, PIXELS * INPUTS[name][0]).astype(np.float32)
    assert abs(device(name, "float", raw).astype(int) - host(name, raw)).max() <= 1


@pytest.mark.parametrize(
    "compiler", [("avr-gcc", "-mmcu=atmega328p"), ("arm-none-eabi-gcc", "-mcpu=cortex-m0plus")]
)
def test_the_integer_helpers_need_no_floats_no_64_bits_and_no_ram(tmp_path, compiler):
    calls = source(tmp_path, ["uint8", "int16", "rgb565"])
    command = [*compiler, *WARNINGS, "-Os", "-S", calls, "-o", "-"]
    assembly = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert "imu_int16" in assembly
    for unwanted in ("sf3", "aeabi_f", "aeabi_l", "di3", "__do_copy_data", ".bss"):
        assert unwanted not in assembly


def test_the_helpers_compile_as_cpp(tmp_path):
    command = ["g++", "-xc++", *WARNINGS[1:], "-fsyntax-only", source(tmp_path, TYPES)]
    assert subprocess.run(command).returncode == 0
