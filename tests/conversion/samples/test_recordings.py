import numpy as np
import pytest
from PIL import Image

from tinykiln.conversion.samples import DataSource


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
