import numpy as np
import pytest
from PIL import Image

from tinykiln.conversion.samples import DataSource
from tinykiln.errors import InputError


def lengths(dataset):
    assert [index for each in dataset.recordings for index in each] == list(range(len(dataset)))
    return [len(each) for each in dataset.recordings]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b\n1,2\n3,4\n5,6\n", [3]),
        ("\na,b\n\n1,2\n3,4\n\n\n5,6\n\n", [2, 1]),
        ("a,b\n1,2\n,\n3,4\n5,6\n", [1, 2]),
        ("a,b\n1,2\n3,4\na,b\n5,6\n", [2, 1]),
        ("a,b\r\r\n1,2\r\r\n3,4\r\r\n5,6\r\r\n", [3]),
        ("a,b,label\n1,2,sit\n3,4,sit\n\n5,6,sit\n7,8,run\n9,0,sit\n", [2, 1, 1, 1]),
    ],
)
def test_a_recording_in_a_table_ends_at_a_blank_line_or_a_change_of_label(tmp_path, text, expected):
    (tmp_path / "log.csv").write_bytes(text.encode())
    assert lengths(DataSource.of(tmp_path / "log.csv").read({"x": (2,)})) == expected


def test_an_array_is_one_recording_for_each_run_of_a_label():
    x = np.arange(10.0).reshape(5, 2)
    assert lengths(DataSource.of(x).read({"x": (2,)})) == [5]
    assert lengths(DataSource.of((x, [0, 0, 1, 1, 0])).read({"x": (2,)})) == [2, 2, 1]


def test_each_folder_of_images_is_a_recording(tmp_path):
    for name in ("fall/monday/1.png", "fall/monday/2.png", "fall/tuesday/1.png", "walk/1.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2)).save(tmp_path / name)
    assert lengths(DataSource.of(tmp_path).read({"x": (2, 2)})) == [2, 1, 1]


def test_frames_follow_their_numbers(tmp_path):
    for number in (10, 9, 100):
        Image.new("L", (2, 2), number).save(tmp_path / f"frame{number}.png")
    dataset = DataSource.of(tmp_path).read({"x": (2, 2)})
    assert [dataset[index][0].max() for index in range(3)] == [9, 10, 100]


WINDOWS = np.arange(72.0).reshape(4, 6, 3)


@pytest.mark.parametrize(("shape", "length"), [((3,), 6), ((1, 3), 6), ((2, 3), 3)])
def test_windows_are_recordings_only_for_a_model_with_state(shape, length):
    source = DataSource.of((WINDOWS, [0, 0, 1, 2]))
    dataset = source.read({"x": shape}, stateful=True)
    assert lengths(dataset) == [length] * 4
    np.testing.assert_array_equal(np.ravel(dataset.columns["x"]), WINDOWS.ravel())
    assert dataset.labelled_at_end
    assert dataset.labels.tolist() == np.repeat([0, 0, 1, 2], length).tolist()
    with pytest.raises(InputError, match="wrong shape"):
        source.read({"x": shape})


def test_a_window_may_have_a_label_for_each_step():
    labels = np.arange(24).reshape(4, 6) % 3
    dataset = DataSource.of((WINDOWS, labels)).read({"x": (3,)}, stateful=True)
    assert (lengths(dataset), dataset.labelled_at_end) == ([6] * 4, False)
    assert dataset.labels.tolist() == labels.ravel().tolist()


@pytest.mark.parametrize(
    ("data", "ports"),
    [
        ((WINDOWS[0], np.arange(6) % 2), ["imu"]),
        ({"imu": WINDOWS[0], "h": np.ones((6, 5))}, ["imu", "h"]),
        ({"imu": WINDOWS, "h": np.zeros((4, 5))}, ["imu"]),
    ],
)
def test_the_data_may_leave_out_the_inputs_that_carry_state(data, ports):
    dataset = DataSource.of(data).read({"imu": (3,), "h": (5,)}, stateful=True, optional={"h"})
    assert list(dataset.columns) == ports
