import re
import signal
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import tinykiln
from tests.support.builder import Builder
from tests.support.commands import fields, run
from tests.support.firmware import (
    fake_program,
    firmware_of,
    mixed_edges,
    small_cnn,
    stateful,
    with_wrong_weight,
)
from tests.support.oracle import oracle
from tests.support.remote import served, usb_port
from tinykiln import device, progress
from tinykiln.device import link
from tinykiln.model.graph import parse
from tinykiln.model.reference import Reference


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TINYKILN_LOCK_WAIT", "0")
    monkeypatch.setattr(device.ports, "comports", list)
    Path("m.tflite").write_bytes(small_cnn())


def save_labelled(count, wrong):
    """Labelled with what the reference chooses, but for the first few."""
    graph = parse(small_cnn())
    x = np.random.default_rng(0).integers(-128, 128, (count, 1, 12, 12, 1), np.int8)
    (output,) = graph.outputs.values()
    y = np.array([Reference(graph).run([row])[output].argmax() for row in x])
    y[:wrong] = (y[:wrong] + 1) % 5
    np.savez("data.npz", x=x[:, 0], y=y)
    return x, y


def test_accuracy_is_measured_on_all_the_data_with_progress():
    _, labels = save_labelled(50, wrong=10)
    score = fields("validate m.tflite --board host --data data.npz")["device_accuracy"]
    assert (score["share"], score["samples"]) == (0.8, 50)
    assert np.sum(score["confusion"], axis=1).tolist() == np.bincount(labels, minlength=5).tolist()

    steps = {}

    def display(title, total):
        return nullcontext(steps.setdefault((title, total), []).append)

    with progress.shown_on(display):
        tinykiln.validate("m.tflite", "host", data="data.npz")
    assert steps["Validating", 50] == [1] * 50


def test_an_accuracy_on_part_of_the_data_says_so():
    save_labelled(50, wrong=0)
    report = run("validate m.tflite --board host --data data.npz --samples 4").stdout
    assert "100.0% on the device (emulated): 4 of 4; --samples 50 runs all" in report


def test_accuracy_comes_from_the_device_and_not_from_the_reference(tmp_path):
    x, y = save_labelled(200, wrong=0)
    firmware = with_wrong_weight(firmware_of(small_cnn(), "host"), "last", tmp_path / "copy")
    with served(firmware, "socket") as server:
        with tinykiln.deploy("m.tflite", "host", port=server.url, program=False) as board:
            right = sum(board.infer(row).argmax() == label for row, label in zip(x, y, strict=True))
        report = fields(f"validate m.tflite --board host --data data.npz --port {server.url}", 1)
    assert report["device_accuracy"]["correct"] == right < 200


def test_labels_that_do_not_fit_give_a_warning_and_no_accuracy():
    x, y = save_labelled(5, wrong=0)
    np.savez("data.npz", x=x, y=y + 5)
    result = run("validate m.tflite --board host --data data.npz")
    assert "do not fit the 5 classes" in result.stderr
    assert "accuracy" not in result.stdout


@pytest.mark.parametrize(("model", "layer"), [(small_cnn, "middle"), (stateful, "svdf")])
def test_a_failure_saves_the_input_that_replays_it(tmp_path, model, layer):
    Path("m.tflite").write_bytes(model())
    firmware = with_wrong_weight(firmware_of(model(), "host"), layer, tmp_path / "copy")
    with served(firmware, "socket") as server:
        line = f"validate m.tflite --board host --port {server.url}"
        first = fields(f"{line} --failures kept", 1)
        (saved,) = Path("kept").iterdir()
        assert f"--replay {saved}" in first["error"]["hint"]
        again = fields(f"{line} --replay {saved}", 1)
    assert again["error"]["evidence"] == first["error"]["evidence"]
    assert again["samples"] == (first["mismatch"]["sample"] + 1 if model is stateful else 1)
    assert fields(f"validate m.tflite --board host --replay {saved}")["passed"]


def test_a_replay_that_is_not_the_models_is_refused_before_a_board_is_sought():
    np.savez("floats.npz", np.zeros((1, 12, 12, 1)))
    assert "takes int8" in run("flash m.tflite --board stm32f7 --replay floats.npz", 2).stderr


def test_dense_layers_equal_tflite_micro_and_a_mismatch_shows_sample_and_element(tmp_path):
    b = Builder(0)
    model = b.build(b.dense(b.dense(b.input((1, 16)), 32, activation="RELU", name="hidden"), 8))
    Path("m.tflite").write_bytes(model)
    loaded = tinykiln.load_model("m.tflite")
    samples, (output,) = (
        [each.inputs for each in loaded.samples(1000)],
        loaded.graph.outputs.values(),
    )
    with tinykiln.deploy(loaded, "host") as board:
        for inputs, values in zip(samples, oracle(loaded.graph, samples), strict=True):
            assert board.invoke(*inputs)[0].tobytes() == values[output].tobytes()
    assert "TFLite Micro" in run("validate m.tflite --board host --samples 1000").stdout

    firmware = with_wrong_weight(firmware_of(model, "host"), "hidden", tmp_path / "copy")
    with served(firmware, "socket") as server:
        error = run(f"validate m.tflite --board host --port {server.url}", 1).stderr
    assert re.search(r"(?s)sample \d+ differs .* at hidden.* from 0x\w+.*host:.*device:", error)


def test_a_missing_port_silence_and_the_wrong_model_each_have_their_own_message(monkeypatch):
    def error(port):
        return run(f"validate m.tflite --board host --port {port}", 3).stderr

    assert "cannot open the serial port" in error("absent")
    assert "cannot open the serial port" in error("rfc2217://127.0.0.1")
    with served(firmware_of(small_cnn(seed=1), "host")) as server:
        assert "holds another model" in error(server.url)
    monkeypatch.setattr(link, "PATIENCE", 0.1)
    assert "no tinykiln firmware answers" in error("loop://")


def test_a_remote_board_is_programmed_by_its_benchs_command_and_never_by_a_local_probe():
    firmware = firmware_of(small_cnn(), "atmega328p")
    with served(firmware) as server:
        refusal = run(f"flash m.tflite --board stm32f7 --port {server.url}", 2).stderr
        assert "how to program" in refusal
        Path("bench.toml").write_text(
            f'[far]\nboard = "atmega328p"\nport = "{server.url}"\n'
            'program = ["cp", "{hex}", "written"]'
        )
        report = fields("flash m.tflite --board atmega328p --bench bench.toml --samples 2")
    assert (report["passed"], report["emulated"]) == (True, False)
    assert Path("written").read_text() == (firmware.folder / "firmware.hex").read_text()


def test_the_probe_that_is_named_is_the_one_programmed(tmp_path, monkeypatch):
    monkeypatch.setattr(device.ports, "comports", lambda: [usb_port("ttyB", "B2")])
    fake_program(tmp_path / "bin", "openocd", 'echo "$@"; exit 1')
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    assert "adapter serial B2" in run("flash m.tflite --board stm32f7 --probe b2", 3).stderr


@pytest.mark.parametrize("command", ["flash", "validate", "profile"])
def test_a_locked_board_is_not_touched(command):
    with device.reserve([device.Unit("tty")]):
        assert "another run" in run(f"{command} m.tflite --board atmega328p --port tty", 3).stderr


def test_ctrl_c_leaves_no_lock_held():
    with served(firmware_of(small_cnn(), "host"), "socket") as server:
        words = f"validate m.tflite --board host --port {server.url} --samples 1000000".split()
        with subprocess.Popen(
            [sys.executable, "-m", "tinykiln", *words],
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as command:
            try:
                while not server.connections:
                    assert command.poll() is None
                    time.sleep(0.05)
                assert "another run" in run(" ".join(words), 3).stderr
            finally:
                command.send_signal(signal.SIGINT)
            assert b"Traceback" not in command.stderr.read()
        assert command.returncode == 130
        assert fields(f"validate m.tflite --board host --port {server.url}")["passed"]


@pytest.mark.parametrize("plan", ["speed", "ram"])
def test_the_devices_counter_accounts_for_an_invoke_by_layer(plan):
    line = f"m.tflite --board atmega328p --emulate --optimize {plan}"
    whole, report = fields(f"validate {line} --samples 1")["cycles"], fields(f"profile {line}")
    assert (report["measured"], report["emulated"]) == (True, True)
    assert whole < report["cycles"] < 1.05 * whole
    cycles = {layer["name"]: layer["cycles"] for layer in report["layers"]}
    # The middle layer has 1,944 multiplications, the first 1,296 and the last 270.
    assert 1944 < cycles["middle"] > cycles["last"] < cycles["first"]
    assert all(layer["cycles"] and layer["ram_bytes"] for layer in report["layers"])
    assert sum(layer["flash_bytes"] for layer in report["layers"]) == report["flash"]["constants"]


def test_where_time_is_not_modelled_the_profile_is_labelled_an_estimate():
    line = "profile m.tflite --board stm32f7 --emulate"
    assert "estimate, since Renode does not model time" in run(line).stdout
    report = fields(line)
    assert not report["measured"]
    assert all(row["estimated_cycles"] and not row["cycles"] for row in (report, *report["layers"]))


def test_infer_takes_and_gives_real_values_for_each_input_and_output():
    Path("m.tflite").write_bytes(mixed_edges())
    model = tinykiln.load_model("m.tflite")
    inputs = next(model.samples(1)).inputs
    values, (total, scores) = Reference(model.graph).run(inputs), model.graph.outputs.values()
    with tinykiln.deploy(model, "host") as board:
        outputs = board.infer(*(array[0] for array in inputs))
        with pytest.raises(tinykiln.InputError, match="wrong shape"):
            board.infer(np.zeros(3), inputs[1])
        with pytest.raises(tinykiln.InputError, match="not 1 inputs"):
            board.infer(inputs[0])
    assert np.array_equal(outputs[0], values[total])
    assert np.allclose(outputs[1], (values[scores].astype(int) - scores.zero_point) * scores.scale)
