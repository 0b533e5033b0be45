"""Files that are no model of ours, and what can be refused without TensorFlow."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import run
from tinykiln.conversion import runner
from tinykiln.conversion.needed_extra import needed_extra

DIGITS = Path(__file__).parents[2] / "examples/digits/digits.keras"


class LeavesAMark:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.fixture(autouse=True)
def _without_tensorflow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(runner, "run")
    np.save("x.npy", np.random.default_rng(0).random((20, 8, 8, 1)))


def as_torch_saves(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("best/data.pkl", pickle.dumps(LeavesAMark()))


def as_old_torch_saves(path):
    path.write_bytes(pickle.dumps(0x1950A86A20F9469CFC6C, 2) + pickle.dumps(LeavesAMark(), 2))


@pytest.mark.parametrize("save", [as_torch_saves, as_old_torch_saves])
@pytest.mark.parametrize("name", ["best.pt", "weights.bin", "renamed.keras"])
def test_a_pytorch_file_is_never_unpickled_and_the_way_through_onnx_is_given(save, name):
    save(Path(name))
    message = run(f"convert {name} --data x.npy --trust-code -o m.tflite", 2).stderr
    for words in ("PyTorch", "torch.onnx.export"):
        assert words in " ".join(message.split())
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.pth", b"PK\3\4 cut short", "PyTorch"),
        ("m.zip", b"PK\3\4 cut short", "not a Keras model"),
        ("m.keras", b"", "empty"),
        ("m.h5", b"\x89HDF\r\n\x1a\n cut short", "truncated or corrupt"),
    ],
)
def test_a_file_of_another_kind_is_named_for_what_it_is(name, content, cause):
    Path(name).write_bytes(content)
    assert cause in run(f"convert {name} --data x.npy -o m.tflite", 2).stderr


@pytest.mark.parametrize(
    ("content", "extra"),
    [(b"\x08\x09\x12\x07pytorch", "onnx"), (DIGITS.read_bytes(), "keras"), (b"other", "")],
    ids=["onnx", "keras", "other"],
)
def test_the_extra_that_make_installs_follows_from_a_files_content(content, extra):
    Path("model.tflite").write_bytes(content)
    assert needed_extra(Path("model.tflite")) == extra


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--data small.npy", "the model takes 8x8x1"),
        ("--data x.npy --eval-data small.npy", "the model takes 8x8x1"),
        ("--data text.npz", "text.npz"),
        ("--data x.npy --input-scale other=2", "not an input"),
        ("--data x.npy --input-shape 9x9x1", "does not fit"),
        ("--data same.npy", "constant"),
        ("--data x.npy --input-range 0:1", "whole numbers"),
    ],
)
def test_data_that_does_not_suit_the_model_is_refused_before_tensorflow_starts(options, cause):
    Path("m.keras").symlink_to(DIGITS)
    np.save("small.npy", np.ones((20, 4, 4, 1)))
    np.save("same.npy", np.ones((20, 8, 8, 1)))
    Path("text.npz").write_text("not an archive")
    assert cause in run(f"convert m.keras {options} -o m.tflite", 2).stderr
