import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tinykiln.conversion.samples import Dataset, DataSource, Windowing, WindowRequest
from tinykiln.conversion.samples.parts import divide
from tinykiln.errors import InputError


def lines(first, count, label=None):
    """Readings of two channels. The first tells each apart, and does not run like a clock."""
    end = "" if label is None else f",{label}"
    return "".join(f"{n * (-1) ** n},{n % 7 - 30}{end}\n" for n in range(first, first + count))


def save(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root if len(files) > 1 else root / next(iter(files))


def read(path, shape=(4, 2), stateful=False, label_column=None, ignore_column=None, **request):
    source = DataSource.of(path, label_column=label_column, ignore_column=ignore_column)
    return source.read({"x": shape}, stateful=stateful, window=WindowRequest(**request))


def starts(dataset):
    return [abs(int(dataset[index][0].flat[0])) for index in range(len(dataset))]


def names(dataset):
    return [dataset.classes[label] for label in dataset.labels]


def test_no_window_crosses_a_blank_line_or_a_change_of_label(tmp_path):
    text = "a,b,label\n" + lines(0, 7, "sit") + lines(7, 5, "run") + "\n" + lines(12, 6, "run")
    dataset = read(save(tmp_path, {"log.csv": text}), stride=2)
    assert starts(dataset) == [0, 2, 7, 12, 14]
    assert names(dataset) == ["sit", "sit", "run", "run", "run"]
    assert [len(each) for each in dataset.recordings] == [2, 1, 2]
    assert dataset[2][0].tolist() == [[-7, -30], [8, -29], [-9, -28], [10, -27]]
    assert dataset.window == Windowing(2, 2)


@pytest.mark.parametrize(
    "files",
    [
        ("wave.csv", "circle.CSV", "circle.tsv"),
        ("wave/1.csv", "circle/1.csv", "circle/2.csv"),
        ("wave_1.csv", "circle_1.csv", "circle (2).csv"),
        ("wave1.csv", "circle1.csv", "circle2.csv"),
        ("wave.1c0vqa3n.csv", "circle.1c0vr7d2.csv", "circle.json.1c0vs.ingestion-6d.csv"),
        ("wave/a.txt", "circle/a.txt", "circle/b.txt"),
    ],
)
def test_files_or_folders_name_the_classes_and_no_window_crosses_a_file(tmp_path, files):
    texts = ["a,b\n" + lines(first, 6) for first in (0, 100, 200)]
    dataset = read(save(tmp_path, dict(zip(files, texts, strict=True))))
    assert sorted(zip(starts(dataset), names(dataset), strict=True)) == [
        (0, "wave"),
        (100, "circle"),
        (200, "circle"),
    ]


def test_classes_from_file_names_are_a_guess_only_until_a_model_knows_them(tmp_path):
    files = {name: "a,b\n" + lines(0, 6) for name in ("wave_1.csv", "wave_2.csv", "tap_1.csv")}
    dataset = read(save(tmp_path, files))
    assert any("tap, wave" in note for note in dataset.numbered_as(()).notes)
    assert any("tap, wave" in note for note in dataset.numbered_as(("left", "right")).notes)
    assert not any("tap, wave" in note for note in dataset.numbered_as(("tap", "wave")).notes)


def test_notes_and_plots_beside_the_logs_are_not_read(tmp_path):
    files = {"a.csv": lines(0, 4), "b.csv": lines(9, 4), "README.txt": "hello", "plot.png": ""}
    assert names(read(save(tmp_path, files))) == ["a", "b"]


def test_a_column_of_labels_comes_before_the_names_of_files_and_is_matched_across_them(tmp_path):
    files = {
        "monday.csv": "a,b,label\n" + lines(0, 4, "walk") + lines(4, 4, "sit"),
        "tuesday.csv": "a,b,label\n" + lines(8, 4, "Walk"),
    }
    assert names(read(save(tmp_path, files))) == ["walk", "sit", "walk"]


def test_every_file_is_read_in_the_order_of_the_first_ones_headings(tmp_path):
    files = {"p.csv": "a,b\n" + "1,2\n" * 4, "q.csv": "time,b,a\n" + "5,2,1\n" * 4}
    dataset = read(save(tmp_path, files))
    assert dataset[0][0].tolist() == dataset[1][0].tolist() == [[1, 2]] * 4


def test_a_flat_input_takes_as_many_channels_as_the_log_has(tmp_path):
    rows = "".join(f"{20 * n},{n % 3}.5,{-n % 5},{n % 4 * 9},up\n" for n in range(16))
    dataset = read(save(tmp_path, {"log.csv": "timestamp,x,y,z,kind\n" + rows}), (24,))
    assert dataset.window == Windowing(3, 8, decimals=True)
    assert dataset[1][0][:6].tolist() == [2.5, 2, 0, 0.5, 1, 9]
    assert any("is read as a log" in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("row", "doubt", "option", "column"),
    [
        ("{n},{a},{b},{a}", "a clock", "ignore_column", "1"),
        ("{a},{b},{a},{flag}", "the label", "label_column", "4"),
    ],
)
def test_a_column_that_may_be_no_channel_of_a_flat_input_is_asked_about(
    tmp_path, row, doubt, option, column
):
    text = "\n".join(row.format(n=n, a=n % 5 * 77, b=n % 3, flag=n // 32) for n in range(64))
    path = save(tmp_path, {"log.csv": text})
    with pytest.raises(InputError, match=f"may be a channel, or {doubt}"):
        read(path, (48,))
    assert read(path, (48,), **{option: column}).window.width == 3
    assert read(path, (48,), ignore_column="none").window.width == 4


def test_a_table_that_lacks_half_of_its_columns_is_not_taken_for_a_log(tmp_path):
    with pytest.raises(InputError, match="2 columns of values, and the model takes 4"):
        read(save(tmp_path, {"log.csv": lines(0, 40)}), (4,))


def test_a_table_of_whole_windows_is_not_cut_again(tmp_path):
    path = save(tmp_path, {"table.csv": "1,2,3,4,5,6,7,8\n" * 3})
    assert read(path).window is None
    dataset = read(path, stride=2)
    assert (len(dataset), dataset.window) == (3, Windowing(2, 2))


def test_recordings_that_are_too_short_are_never_dropped_in_silence(tmp_path):
    path = save(tmp_path, {"log.csv": lines(0, 5) + "\n" + lines(5, 3)})
    assert "1 of the 2 recordings" in read(path).notes[0]
    with pytest.raises(InputError, match="no window of 6 readings"):
        read(path, (6, 2))


def test_a_model_with_state_takes_each_reading_once(tmp_path):
    path = save(tmp_path, {"log.csv": lines(0, 9)})
    assert starts(read(path, stateful=True)) == [0, 4]
    with pytest.raises(InputError, match="its stride is 4"):
        read(path, stateful=True, stride=1)


def test_a_model_that_takes_counts_refuses_readings_in_other_units(tmp_path):
    with pytest.raises(InputError, match="whole numbers"):
        read(save(tmp_path, {"log.csv": "0.5,1\n" * 4}), recorded=Windowing(2, 4))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    lengths=st.lists(st.lists(st.integers(1, 40), min_size=1, max_size=6), min_size=1, max_size=3),
    overlap=st.integers(0, 4),
    shares=st.sampled_from([(0.5, 0.5), (0.7, 0.2, 0.1)]),
)
def test_no_two_parts_of_a_split_share_a_reading(lengths, overlap, shares):
    sizes = [size for group in lengths for size in group]
    labels = np.repeat([label for label, group in enumerate(lengths) for _ in group], sizes)
    breaks = tuple(np.cumsum(sizes)[:-1].tolist())
    columns = {"x": range(len(labels))}
    dataset = Dataset("log", columns, labels, breaks=breaks, windowed=True, overlap=overlap)
    parts = divide(dataset, shares)

    part_of = {index: part for part, indices in enumerate(parts.indices) for index in indices}
    assert len(part_of) == sum(map(len, parts.indices))
    assert sorted(parts.shared) == [label for label, each in enumerate(lengths) if len(each) == 1]
    for recording in dataset.recordings:
        label = labels[recording[0]]
        used = [index for index in recording if index in part_of]
        sides = {part_of[index] for index in used}
        if len(lengths[label]) >= len(shares):
            assert len(sides) == 1 and len(used) == len(recording)
            assert all(label in labels[indices] for indices in parts.indices)
        if len(lengths[label]) > 1:
            assert sides == {0} or 0 not in sides
        assert all(b - a > overlap for a in used for b in used if part_of[a] < part_of[b])


def test_a_remark_on_every_line_does_not_hide_the_names_of_the_files(tmp_path):
    files = {name: "a,b,note\n" + lines(0, 4, "checked") for name in ("p.csv", "q.csv")}
    assert names(read(save(tmp_path, files))) == ["p", "q"]


@pytest.mark.parametrize("fraction", ["", ".5"])
def test_a_window_has_the_target_of_its_last_reading(tmp_path, fraction):
    text = "a,b,target\n" + "".join(lines(n, 1, f"{60 + n // 2}{fraction}") for n in range(8))
    dataset = read(save(tmp_path, {"log.csv": text}))
    assert dataset.labels is None
    assert dataset.targets.ravel().tolist() == [float(f"{n}{fraction}") for n in (61, 63)]


@pytest.mark.parametrize("clock", ["{}", "2024-05-01T10:00:00.{:03}"])
def test_no_window_crosses_a_jump_of_the_clock(tmp_path, clock):
    # The clock has jitter, and then a pause, and then it starts again.
    times = [0, 2, 4, 9, 10, 12, *range(500, 520, 2), *range(0, 16, 2)]
    rows = [f"{clock.format(time)},{lines(n, 1)}" for n, time in enumerate(times)]
    path = save(tmp_path, {"log.csv": "timestamp,a,b\n" + "".join(rows)})
    assert starts(read(path)) == [0, 6, 10, 16, 20]
    assert starts(read(path, ignore_column="timestamp")) == [0, 4, 8, 12, 16, 20]


def test_each_subject_of_a_log_stays_on_one_side(tmp_path):
    rows = [
        f"{subject},{lines(100 * subject + n, 1, label)}"
        for label in ("sit", "run")
        for subject in (3, 1, 4, 2, 5)
        for n in range(10)
    ]
    path = save(tmp_path, {"log.csv": "Subject_ID,a,b,label\n" + "".join(rows)})
    dataset = read(path, stride=4)
    assert [start % 100 for start in starts(dataset)] == [0, 4] * 10
    for seed in range(5):
        parts = divide(dataset, (0.7, 0.2, 0.1), seed).indices
        subjects = [{starts(dataset)[index] // 100 for index in part} for part in parts]
        assert list(map(len, subjects)) == [3, 1, 1]
    assert set(read(path, label_column="subject_id").labels) == {1, 2, 3, 4, 5}


@pytest.mark.parametrize("heading", ["user", "id"])
def test_a_table_of_whole_samples_is_no_log_whatever_its_headings(tmp_path, heading):
    path = save(tmp_path, {"table.csv": f"{heading},b,c,d\n" + "1,2,3,4\n" * 4})
    assert read(path, (2, 2))[0][0].tolist() == [[1, 2], [3, 4]]


def test_any_number_of_columns_may_be_ignored(tmp_path):
    path = save(tmp_path, {"log.csv": "time,x,y,z\n" + "".join(f"{n},1,2,3\n" for n in range(8))})
    assert read(path, (8, 1), ignore_column="x,y", stride=8)[0][0].tolist() == [[3]] * 8
