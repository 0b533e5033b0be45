"""Models that take raw values, from the command line and from Python."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

import tinykiln
from tests.support import windows
from tests.support.builder import Builder
from tests.support.commands import fields, run
from tests.support.projects import (
    BARE_ARM,
    SELF_TESTING_MAIN,
    behind_a_port,
    macro,
    run_arm_main,
    write,
)
from tests.support.projects import run as run_program
from tests.support.runners import WARNINGS
from tinykiln.api.replay import read_replay, save_replay
from tinykiln.conversion.samples import Record, Windowing, dequantize, stream_samples
from tinykiln.cpus import GENERIC
from tinykiln.engines import compile_graph, window_of
from tinykiln.errors import InputError
from tinykiln.features.host import features_of
from tinykiln.features.settings import FrontEnd
from tinykiln.linking import Identity
from tinykiln.model.graph import parse
from tinykiln.model.reference import Reference
from tinykiln.targets import load_board

SOUND = "--features microfrontend --sample-rate 8000"
SOUND_OPTIONS = tinykiln.ConvertOptions(features="microfrontend", sample_rate=8000)


@pytest.fixture(autouse=True)
def _beside_the_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.tflite").write_bytes(windows.network(6, 8).source)
    Path("streaming.tflite").write_bytes(windows.streaming_network(3, 8).source)


def clip(count, seed=0):
    rng = np.random.default_rng(seed)
    loudness = np.repeat(2 ** rng.uniform(5, 14, count // 100 + 1), 100)[:count]
    return (rng.uniform(-1, 1, count) * loudness).astype(np.int16)


def host_outputs(model, values):
    """From features that are computed for the whole stream at once."""
    reference = Reference(model.graph)
    (output,) = model.graph.outputs.values()
    samples = stream_samples(values, model.graph)
    return [dequantize(reference.run(sample.inputs)[output], output) for sample in samples]


@pytest.mark.parametrize(("name", "invokes"), [("net", 10), ("streaming", 8)])
def test_a_device_gives_the_hosts_outputs_however_the_sound_is_cut(name, invokes):
    model = tinykiln.load_model(f"{name}.tflite", options=SOUND_OPTIONS)
    pcm = clip(4000)
    expected = host_outputs(model, pcm)
    assert len(expected) == invokes
    rng = np.random.default_rng(0)
    with tinykiln.deploy(model, "host") as device:
        for count in (0, 3, 40):
            device.reset()
            blocks = np.split(pcm, np.sort(rng.integers(0, len(pcm), count)))
            outputs = [output for block in blocks for output in device.push(block)]
            np.testing.assert_array_equal(outputs, expected)
        with pytest.raises(InputError, match="wait for their invoke"):
            device.invoke(next(model.samples(1)).inputs[0])
        with pytest.raises(InputError, match="do not fit an int16"):
            device.push(pcm / 32768)

        device.reset()
        first = pcm[: 240 + 160 * (5 if name == "net" else 2)]
        np.testing.assert_array_equal(device.infer(first), expected[0])


def test_accuracy_on_the_device_comes_from_the_wav_files_and_equals_the_hosts():
    for index in range(10):
        folder = Path("clips", "abcde"[index % 5])
        folder.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"{index}.wav", clip(1040, index), 8000)
    line = f"net.tflite --board host --data clips {SOUND}"
    report = fields(f"flash {line} --samples 10")
    assert report["passed"] and report["samples"] == 10 and "PCM" in report["raw"]
    on_host = fields(f"check {line}")["int8_accuracy"]
    assert report["device_accuracy"]["correct"] == on_host["correct"] < 10
    run(f"flash {line} --min-accuracy 100", 1)


def test_firmware_with_another_stride_is_not_taken_for_a_wrong_result():
    def identity(stride):
        model = tinykiln.load_model("net.tflite", options=tinykiln.ConvertOptions(stride=stride))
        library = compile_graph(model.graph, GENERIC, window=window_of(model.graph))
        return Identity.of(library, load_board("host"))

    assert identity(2) != identity(3)


def test_a_loaded_model_takes_a_new_stride_and_names():
    model = tinykiln.load_model("net.tflite", options=SOUND_OPTIONS)
    options = tinykiln.ConvertOptions(stride=5, class_names=list("abcde"))
    tinykiln.convert(model, None, "named.tflite", options)
    record = Record.of(tinykiln.load_model("named.tflite").graph)
    assert record.window == replace(Record.of(model.graph).window, stride=5)
    assert record.classes == tuple("abcde")


def test_a_saved_failure_holds_the_raw_values_and_replays():
    model = tinykiln.load_model("net.tflite", options=SOUND_OPTIONS)
    samples = list(model.samples(3))
    path = save_replay(samples, model.graph, ".")
    again = read_replay(path, model.graph)
    assert [(each.first, each.raw.tobytes()) for each in again] == [
        (each.first, each.raw.tobytes()) for each in samples
    ]
    report = fields(f"flash net.tflite --board host {SOUND} --replay {path}")
    assert report["passed"] and report["samples"] == 3


def test_an_avr_measures_a_row_and_an_invoke_apart_and_near_their_estimates():
    line = "net.tflite --board atmega328p --stride 2 --sample-rate 100"
    estimated = fields(f"check {line}")["time"]
    measured = fields(f"flash {line} --emulate --samples 3")["time"]
    assert measured["measured"] and measured["push"]["keeps_up"]
    assert measured["push"]["row_cycles"] != estimated["push"]["row_cycles"]
    for figure in ("row_cycles", "load"):
        assert measured["push"][figure] == pytest.approx(estimated["push"][figure], rel=0.15)
    text = run(f"profile {line} --emulate").stdout
    assert text.index("each pushed row") < text.index("reading") < text.rindex("each invoke")


def test_a_limit_on_cycles_counts_the_rows_that_are_pushed_between_invokes():
    line = f"check net.tflite --board stm32f7 {SOUND}"
    time = fields(line)["time"]
    push = time["push"]
    assert time["cycles"] == push["invoke_cycles"] + push["stride"] * push["row_cycles"]
    run(f"{line} --max-cycles {time['cycles']}")
    error = run(f"{line} --max-cycles {time['cycles'] - 1}", 1).stderr
    assert "an invoke with its" in error


def test_every_report_says_whether_the_board_keeps_up():
    result = run(f"check net.tflite --board stm32f7 {SOUND} --html r.html --markdown r.md")
    for text in (result.stdout, Path("r.html").read_text(), Path("r.md").read_text()):
        assert "It keeps up with real time" in text


@pytest.mark.parametrize(
    ("cpu", "stream", "flags"),
    [
        ("cortex-m4", SOUND, ("-O0",)),
        ("cortex-m0plus", "--stride 2", ("-O0",)),
        ("cortex-m7", "--stride 2", ("-Ofast", "-mfloat-abi=softfp", "-mfpu=fpv5-sp-d16")),
    ],
)
def test_an_export_passes_its_self_test_within_its_stack(tmp_path, cpu, stream, flags):
    run(f"export net.tflite --cpu {cpu} -o out {stream}")
    write(tmp_path, {"main.c": SELF_TESTING_MAIN})
    sources = [*Path("out").glob("*.c"), *Path("out").glob("*.S"), "main.c"]
    core = ("-mthumb", f"-mcpu={cpu}", *flags)
    run_program("arm-none-eabi-gcc", *WARNINGS, *core, *BARE_ARM, "-Iout", *sources)
    result = run_arm_main(Path("a.out"), cpu)
    assert result.status == 0
    assert result.stack_bytes <= macro(Path("out/model.h"), "MODEL_STACK_BYTES")


def test_the_self_test_sees_a_fault_in_the_front_end(tmp_path):
    run(f"export net.tflite --cpu generic -o out {SOUND}")
    write(tmp_path, {"main.c": SELF_TESTING_MAIN})
    source = Path("out/model.c")
    sound = source.read_text()
    # The frame then fails to slide, so each starts with stale samples.
    faulty = sound.replace("    slide(arena", "    if (!arena) slide(arena", 1)
    for text in (sound, faulty):
        source.write_text(text)
        run_program("clang", *WARNINGS, "-Iout", *Path("out").glob("*.c"), "main.c")
        run_program("./a.out", fails=text is faulty)


def test_a_model_with_state_has_no_stride_to_set():
    run(f"export streaming.tflite --cpu generic -o out {SOUND}")
    header = Path("out/model.h")
    assert macro(header, "MODEL_STRIDE") == macro(header, "MODEL_ROWS") == 3
    assert "model_set_stride" not in header.read_text()


def test_state_that_goes_round_may_come_ahead_of_the_input_that_is_pushed():
    b = Builder(0)
    state = b.input((1, 4), quantization=(0.05, 3), name="state")
    readings = b.input((1, 4), quantization=(0.05, 0), name="readings")
    following = b.dense(b.add(state, readings), 4, quantization=(0.05, 3))
    graph = parse(b.build(b.dense(following, 3), following))
    record = Record(states={"state": list(graph.outputs)[1]}, window=Windowing(2, 2, decimals=True))
    model = tinykiln.Model("model", replace(graph, metadata={Record.KEY: record.encode()}))

    values = np.random.default_rng(0).normal(0, 2, 24).astype(np.float32)
    reference = Reference(graph)
    scores, carried = graph.outputs.values()
    kept = np.full((1, 4), 3, np.int8)
    expected = []
    for sample in stream_samples(values, model.graph):
        tensors = reference.run([kept, sample.inputs[1]])
        kept = tensors[carried]
        expected.append(dequantize(tensors[scores], scores))
    with tinykiln.deploy(model, "host") as device:
        outputs = [each[0] for block in np.split(values, 8) for each in device.push(block)]
        np.testing.assert_array_equal(outputs, expected)
        assert device.validate(5).passed


def test_an_export_with_a_runner_validates_from_raw_values(tmp_path):
    run(f"export net.tflite --board host --with-runner -o out {SOUND}")
    Path("main.c").write_text("""#include <stdio.h>
        #include "model.h"
        #include "tinykiln_runner.h"
        static char arena[MODEL_ARENA_BYTES] __attribute__((aligned(MODEL_ARENA_ALIGNMENT)));
        uint8_t tinykiln_get_byte(void) { return (uint8_t)getchar(); }
        void tinykiln_put_byte(uint8_t byte) { putchar(byte); fflush(stdout); }
        int main(void) { if (!model_self_test(arena)) for (;;) tinykiln_serve(arena); }""")
    run_program("gcc", *WARNINGS, "-Iout", *Path("out").glob("*.c"), "main.c")
    with behind_a_port(tmp_path / "a.out") as port:
        report = fields(f"validate net.tflite --board host --port {port} --samples 3 {SOUND}")
    assert report["passed"] and report["all_layers"]


def test_each_axis_of_a_vibration_log_gets_a_spectrum_of_its_own():
    Path("axes.tflite").write_bytes(windows.network(3, 12).source)
    counts = np.stack([clip(400, seed) for seed in range(3)], axis=1)
    np.savetxt("log.csv", counts, "%d", ",", header="x,y,z", comments="")
    options = tinykiln.ConvertOptions(features="spectrum", sample_rate=100)
    model = tinykiln.load_model("axes.tflite", "log.csv", options)

    one_axis = FrontEnd.of("spectrum", 100, bands=4)
    by_axis = [features_of(one_axis, counts[:64, axis]) for axis in range(3)]
    assert model.dataset[0][0][..., 0].tolist() == np.hstack(by_axis).tolist()
    with tinykiln.deploy(model, "host") as device:
        assert device.validate().passed
        outputs = device.push(counts[:7].ravel()[:-1]) + device.push(counts.ravel()[20:])
        np.testing.assert_array_equal(outputs, host_outputs(model, counts))
        device.reset()
        np.testing.assert_array_equal(device.infer(counts[:64]), outputs[0])

    with pytest.raises(InputError, match="logmel cannot take 3 channels"):
        tinykiln.load_model("axes.tflite", "log.csv", tinykiln.ConvertOptions(features="logmel"))
