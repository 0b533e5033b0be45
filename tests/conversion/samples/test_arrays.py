import itertools
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from tinykiln.conversion.samples import DataSource, objects
from tinykiln.errors import InputError

X = np.arange(60.0).reshape(10, 2, 3)
Y = np.arange(10) % 3
ONE, TWO = {"image": (2, 3, 1)}, {"z": (2, 3), "a": (2, 3)}


def column(dataset, position=0):
    return np.array([dataset[index][position] for index in range(len(dataset))])


def saved(folder, **arrays):
    np.savez_compressed(folder / "samples.npz", **arrays)
    return DataSource.of(folder / "samples.npz")


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "y": Y},
        {"image": X, "labels": Y[:, None], "other": X + 1},
        {"X": X.reshape(10, 6), "Y": np.eye(3)[Y]},
        {"arr_0": np.asfortranarray(X), "arr_1": np.array(["a", "b", "c"])[Y]},
        {"x": X, "y_true": Y},
        {"pixels": X, "classes": Y},
        {"x": X, "y": np.array(["a", "b", "c"], object)[Y]},
        {"X_val": X, "y_val": Y},
        {"test_images": X, "test_labels": np.strings.encode(np.array(["a", "b", "é"])[Y])},
        {"x_test": X + 1, "y_test": Y + 1, "x_train": X.astype(">f4"), "y_train": Y * 1.0},
    ],
)
def test_an_npz_gives_inputs_and_labels_under_their_usual_names(tmp_path, arrays):
    dataset = saved(tmp_path, **arrays).read(ONE)
    np.testing.assert_array_equal(column(dataset), X[..., None])
    np.testing.assert_array_equal(dataset.labels, Y)


def test_arrays_reach_inputs_by_name_and_not_by_order(tmp_path):
    dataset = saved(tmp_path, a=X, z=-X).read(TWO)
    np.testing.assert_array_equal([column(dataset, 0), column(dataset, 1)], [-X, X])


def test_the_targets_of_a_regression_are_not_classes(tmp_path):
    assert saved(tmp_path, x=X, y=Y / 4).read(ONE).labels is None


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": np.where(X == 44, np.nan, X)}, r"sample 7 has nan at \[0, 2, 0\]"),
        ({"x": np.where(X == 6, 1e39, X)}, "sample 1 has 1e"),
        ({"x": X.transpose(0, 2, 1)}, "sample 0 is 3x2, and the model takes 2x3x1"),
        ({"x": X[0]}, "one sample"),
        ({"x": X[:0]}, "no samples"),
        ({"x": X.astype(str)}, "not real numbers"),
        ({"x": np.array([X[0, 0], X[0, 0, 1:]], object)}, "Python objects"),
        ({"x": X, "y": Y[1:]}, "differ in length"),
        ({"p": X, "q": X}, "it has: p, q"),
    ],
)
def test_unusable_arrays_are_refused_by_file_and_sample(tmp_path, arrays, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        saved(tmp_path, **arrays).read(ONE)
    assert "samples.npz" in refusal.value.message


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_truncated_file_is_refused(tmp_path, save):
    save(tmp_path / "samples", X)
    [path] = tmp_path.iterdir()
    content = path.read_bytes()
    for size in range(0, len(content), 23):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match="truncated"):
            DataSource.of(path).read(ONE)


@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_a_large_file_is_never_held_in_memory(tmp_path, save):
    save(tmp_path / "samples", np.broadcast_to(np.float32(1), (2**15, 1024)))
    tracemalloc.start()
    dataset = DataSource.of(next(tmp_path.iterdir())).read({"x": (1024,)})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(dataset) == 2**15
    assert peak < 2**27 / 4


@pytest.mark.parametrize(
    "make",
    [
        lambda: (X, Y),
        lambda: (X.tolist(), Y.tolist()),
        lambda: (list(X), Y),
        lambda: (list(X), list(np.eye(3)[Y])),
        lambda: (X, {"kind": np.array(["a", "b", "c"], object)[Y]}),
        lambda: {"image": X, "y": Y},
        lambda: ({"image": X}, Y),
        lambda: zip(X, Y, strict=True),
        lambda: lambda: ([x[None], y] for x, y in zip(X, Y, strict=True)),
        lambda: [(X[:5], Y[:5]), (X[5:], Y[5:])],
        lambda: [({"image": X[:7]}, np.eye(3)[Y[:7]]), ({"image": X[7:]}, np.eye(3)[Y[7:]])],
    ],
)
def test_python_data_may_be_whole_or_in_samples_or_in_batches(make):
    dataset = DataSource.of(make()).read(ONE)
    np.testing.assert_array_equal(column(dataset), X[..., None])
    np.testing.assert_array_equal(dataset.labels, Y)


def test_an_endless_iterable_is_read_only_so_far(monkeypatch):
    monkeypatch.setattr(objects, "MOST_ITEMS", 25)
    assert len(DataSource.of(itertools.cycle(X)).read(ONE)) == 25


@pytest.mark.parametrize("data", [iter(()), [X[0], X[0, 0]], 3, (), [object()]])
def test_python_data_of_no_known_form_is_refused(data):
    with pytest.raises(InputError):
        DataSource.of(data).read(ONE)


@pytest.mark.parametrize("targets", [None, {"kind": Y, "size": X}, [Y, X], np.zeros((10, 0))])
def test_targets_that_name_no_one_class_are_ignored(targets):
    dataset = DataSource.of((X, targets)).read(ONE)
    assert (len(dataset), dataset.labels) == (10, None)


def test_targets_for_several_outputs_are_said_to_be_unused():
    assert "not used" in DataSource.of((X, [Y, Y])).read(ONE).notes[0]


def test_an_array_that_may_be_the_labels_must_be_named(tmp_path):
    path = saved(tmp_path, x=X, activity=Y).path
    with pytest.raises(InputError, match="--label-column activity"):
        DataSource.of(path).read(ONE)
    named = DataSource.of(path, label_column="activity").read(ONE)
    np.testing.assert_array_equal(named.labels, Y)
    unlabelled = DataSource.of(path, label_column="none").read(ONE)
    assert (unlabelled.labels, unlabelled.notes) == (None, ())


def test_other_arrays_are_said_to_be_unused(tmp_path):
    dataset = saved(tmp_path, x=X, price=X[:, 0, 0] / 7, classes=["a", "b"]).read(ONE)
    assert dataset.targets is None
    assert "price, classes" in dataset.notes[0]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


def test_pickled_labels_run_no_code(tmp_path):
    labels = np.array([Trap(str(tmp_path / "sprung"))] * 10)
    with pytest.raises(InputError, match="Python objects"):
        saved(tmp_path, x=X, y=labels).read(ONE)
    assert not (tmp_path / "sprung").exists()


def test_a_missing_name_is_no_class():
    with pytest.raises(InputError, match="value 9 is nan"):
        DataSource.of((X, np.array([*"abcabcabc", np.nan], object)))


def test_a_list_of_arrays_is_the_inputs_of_a_model_that_has_several():
    dataset = DataSource.of(([X[:2], -X[:2]], Y[:2])).read(TWO)
    np.testing.assert_array_equal(column(dataset, 1), -X[:2])


def test_an_iterable_keeps_the_type_of_its_integers():
    assert DataSource.of(iter(X.astype(np.int8))).read(ONE)[0][0].dtype == np.int8


def test_names_are_matched_to_the_classes_of_the_model_or_said_not_to_be():
    dataset = DataSource.of((X, np.array(["Cat", "ant", "bee"])[Y])).read(ONE)
    assert dataset.numbered_as(("ant", "bee", "cat")).labels[:3].tolist() == [2, 0, 1]
    assert "no class 'Cat'" in dataset.numbered_as(("ant", "bee", "dog")).notes[0]


def test_samples_from_memory_last_as_long_as_any_copy_of_their_source():
    source = replace(DataSource.of(np.ones((2, 3))), name="a copy")
    path = source.path
    assert len(source.read({"x": (3,)})) == 2
    del source
    assert not path.exists()
