import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tinykiln.conversion.samples import DataSource
from tinykiln.errors import InputError

VALUES = [[0.25, -1.5, 1013.25], [0.5, 2.75, 1009.5], [-0.125, 0.0, 998.75], [1.5, 4.0, 1001.0]]
BODY = "0.25,-1.5,1013.25,walk\n0.5,2.75,1009.5,run\n-0.125,0,998.75,sit\n1.5,4,1001,walk\n"
CLEAN = "ax,ay,hpa,label\n" + BODY
NUMBERED = BODY.replace("walk", "2").replace("run", "0").replace("sit", "1")


def each_line(text, change):
    return "".join(change(index, line.split(",")) + "\n" for index, line in enumerate(text.split()))


def read(folder, text, size=3, **options):
    path = folder / "samples.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return DataSource.of(path, **options).read({"x": (size,)})


def rows(dataset):
    return [dataset[index][0].tolist() for index in range(len(dataset))]


FORMS = {
    "clean": CLEAN,
    "no header": BODY,
    "numbered classes": NUMBERED,
    "label first": each_line(NUMBERED, lambda _, cells: ",".join(cells[-1:] + cells[:-1])),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": NUMBERED.replace(",", "  "),
    "title": "Bench log, 2024\n\n" + CLEAN.replace("\n", "\n,,,\n"),
    "letter case": CLEAN.replace("label", " Label").replace("1001,walk", "1001, WALK "),
    "quotes": each_line(CLEAN, lambda _, cells: ",".join(f'"{cell}"' for cell in cells)),
    "margins": each_line(CLEAN, lambda _, cells: ",".join(["", *cells, ""])),
    "pandas": ",0,1,2,label\n" + each_line(BODY, lambda i, cells: ",".join([str(i), *cells])),
    "clock": "t,x,y,z,move\n" + each_line(BODY, lambda i, cells: ",".join([f"9:00:0{i}", *cells])),
    "units": "Time,ax,ay,hpa,label\ns,g,g,hPa,-\n"
    + each_line(BODY, lambda i, c: ",".join([str(i), *c])),
    "wavelengths": "410,435,460,label\n" + BODY,
    "milliseconds": "Time (ms),a,b,c,kind\n"
    + each_line(NUMBERED, lambda i, c: ",".join(["7", *c])),
    "comments": CLEAN.replace("-0.125", "# paused, then restarted\n-0.125"),
    "one-hot": BODY.replace("run", "1,0,0").replace("sit", "0,1,0").replace("walk", "0,0,1"),
    "two files joined": CLEAN.replace("-0.125", "ax,ay,hpa,label\n-0.125"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_csv_as_people_save_it_reads_like_a_clean_one(tmp_path, form):
    dataset = read(tmp_path, FORMS[form])
    assert rows(dataset) == VALUES
    assert dataset.labels.tolist() == [2, 0, 1, 2]


@pytest.mark.parametrize("row", ["1001", "1013.25"])
def test_class_names_are_sorted_whatever_their_letter_case(tmp_path, row):
    dataset = read(tmp_path, CLEAN.replace(f"{row},walk", f"{row},Walk"))
    assert (dataset.classes, dataset.labels.tolist()) == (("run", "sit", "walk"), [2, 0, 1, 2])


def test_a_csv_needs_no_labels(tmp_path):
    dataset = read(tmp_path, "x,y\n1,2\n3,4\n", size=2)
    assert (rows(dataset), dataset.labels) == ([[1, 2], [3, 4]], None)


def test_a_label_that_could_be_at_either_end_must_be_named(tmp_path):
    text = "0,5.5,1\n1,6.5,0\n1,7.5,0\n"
    with pytest.raises(InputError, match="--label-column"):
        read(tmp_path, text, size=2)
    assert read(tmp_path, text, size=2, label_column="last").labels.tolist() == [1, 0, 0]
    assert read(tmp_path, text, size=2, label_column="1").labels.tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("2.75", "NaN"), "line 3 has 'NaN'"),
        (CLEAN.replace("2.75", ""), "line 3 has ''"),
        (NUMBERED.replace("0.25", "n/a", 1), "line 1 has 'n/a'"),
        (NUMBERED.replace("0.25", "", 1), "line 1 has ''"),
        (CLEAN.replace("2.75,", ""), "line 3 has 'run' where a number"),
        (CLEAN.replace("1009.5,run", ""), "line 3 has 2 values"),
        (CLEAN.replace("run", ""), "line 3 has no label"),
        ("1;2;1,013\n3;4;1,009\n", "decimals or thousands"),
        ("1;2,5;1.013\n3;4;1.009\n", "decimals or thousands"),
        ("1,2,3,4,5,6\n2,3,4,5,6,7\n", "6 columns of values, and the model takes 3"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("", "no line of 3 numbers"),
    ],
)
def test_a_faulty_or_ambiguous_csv_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read(tmp_path, text)
    assert "samples.csv" in refusal.value.message


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.text(',;\t "\n.-1ex\0', max_size=6))
def test_a_damaged_csv_gives_finite_samples_or_a_refusal(tmp_path_factory, start, length, patch):
    folder = tmp_path_factory.getbasetemp()
    for text in (CLEAN, NUMBERED):
        try:
            dataset = read(folder, text[:start] + patch + text[start + length :])
        except InputError:
            continue
        assert np.isfinite(rows(dataset)).all()


def test_a_binary_feature_is_not_taken_for_the_label(tmp_path):
    with pytest.raises(InputError, match="--label-column"):
        read(tmp_path, "red,acid,quality\n1,0.2,5\n0,0.5,7\n1,0.3,6\n", size=2)


def test_inputs_of_one_value_are_found_by_their_headings(tmp_path):
    (path := tmp_path / "samples.csv").write_text("RH,rain,Celsius\n40,0,21\n90,1,12\n")
    dataset = DataSource.of(path).read({"celsius": (1,), "rh": (1,)})
    assert (np.ravel(dataset[1]).tolist(), dataset.labels.tolist()) == ([12, 90], [0, 1])


def test_a_second_file_is_read_in_the_column_order_of_the_first(tmp_path):
    headings = read(tmp_path, CLEAN).headings
    (path := tmp_path / "other.csv").write_text(each_line(CLEAN, lambda _, c: ",".join(c[::-1])))
    dataset = DataSource.of(path).read({"x": (3,)}, headings)
    assert (rows(dataset), dataset.labels.tolist()) == (VALUES, [2, 0, 1, 2])


def test_a_known_heading_never_takes_the_place_of_another(tmp_path):
    known = read(tmp_path, CLEAN).headings
    (path := tmp_path / "other.csv").write_text("ax,ay,pressure,label\n" + BODY)
    assert rows(DataSource.of(path).read({"x": (3,)}, known)) == VALUES
    path.write_text("ay,hpa,volts,label\n" + BODY)
    with pytest.raises(InputError, match="has 'ay' where the model takes 'ax'"):
        DataSource.of(path).read({"x": (3,)}, known)


def test_a_regression_may_have_several_target_columns(tmp_path):
    text = "soh,volts,amps,soc\n0.9,3.7,1.5,0.5\n0.8,4.1,0.2,1\n"
    with pytest.raises(InputError, match="--label-column A,B"):
        read(tmp_path, text, size=2)
    dataset = read(tmp_path, text, size=2, label_column="SoC, soh")
    assert rows(dataset) == [[3.7, 1.5], [4.1, 0.2]]
    assert (dataset.targets.tolist(), dataset.labels) == ([[0.5, 0.9], [1, 0.8]], None)


def log(header, *columns):
    lines = [",".join(map(str, cells)) for cells in zip(*columns, strict=True)]
    return "\n".join([header, *lines] if header else lines) + "\n"


A, B, C = np.random.default_rng(0).normal(size=(3, 24)).round(3).tolist()
FLAG = [0, 1, 1] * 8
CLOCK = list(range(1000, 1480, 20))
RESTARTED_CLOCK = CLOCK[:12] * 2
DAYS = [f"2024-03-{day:02}" for day in range(1, 25)]
DURATION = np.random.default_rng(1).integers(30, 40, 24).tolist()


@pytest.mark.parametrize(
    ("text", "skipped", "label"),
    [
        (log("millis,a,b,d", CLOCK, A, B, FLAG), 1, 4),
        (log("uptime,a,b,d", RESTARTED_CLOCK, A, B, FLAG), 1, 4),
        (log("", CLOCK, A, B, FLAG), 1, 4),
        (log("d,a,b,seq", FLAG, A, B, CLOCK), 4, 1),
        (log("a,tick,b,d", A, CLOCK, B, FLAG), 2, 4),
        (log("a,b,time,died", A, B, CLOCK, FLAG), 3, 4),
        (log("index,a,b,burnt", DURATION, A, B, FLAG), 1, 4),
        (log("time,a,b,price", DURATION, A, B, C), 1, 4),
    ],
)
def test_a_table_with_two_readings_is_refused_with_the_option_for_each(
    tmp_path, text, skipped, label
):
    with pytest.raises(InputError, match="two ways") as refusal:
        read(tmp_path, text)
    assert f"--ignore-column {skipped} " in refusal.value.hint
    assert f"--label-column {label} " in refusal.value.hint

    table = np.loadtxt(text.splitlines()[-24:], delimiter=",")
    unlabelled = read(tmp_path, text, ignore_column=str(skipped))
    assert rows(unlabelled) == np.delete(table, skipped - 1, axis=1).tolist()
    assert unlabelled.targets is None
    keeps_clock = "none" if "--ignore-column none" in refusal.value.hint else None
    labelled = read(tmp_path, text, label_column=str(label), ignore_column=keeps_clock)
    assert rows(labelled) == np.delete(table, label - 1, axis=1).tolist()
    assert labelled.targets[:, 0].tolist() == table[:, label - 1].tolist()


@pytest.mark.parametrize("heading", ["timestamp", "Time (ms)", "id", "millis"])
def test_a_clock_beside_measurements_is_left_out(tmp_path, heading):
    dataset = read(tmp_path, log(f"{heading},a,b,c", RESTARTED_CLOCK, A, B, C))
    assert (rows(dataset), dataset.targets) == (np.transpose([A, B, C]).tolist(), None)


@pytest.mark.parametrize("heading", ["label", "y_true", "classes"])
def test_a_feature_headed_time_is_kept_once_the_label_is_known(tmp_path, heading):
    dataset = read(tmp_path, log(f"a,time,b,{heading}", A, DURATION, B, FLAG))
    assert rows(dataset) == np.transpose([A, DURATION, B]).tolist()
    assert dataset.labels.tolist() == FLAG


@pytest.mark.parametrize("labels", [(), (FLAG,)])
def test_a_clock_never_stands_in_for_a_missing_feature(tmp_path, labels):
    text = log("timestamp,a,b" + ",label" * len(labels), CLOCK, A, B, *labels)
    with pytest.raises(InputError, match="only with 'timestamp'") as refusal:
        read(tmp_path, text)
    assert "--ignore-column none" in refusal.value.hint
    assert rows(read(tmp_path, text, ignore_column="none")) == np.transpose([CLOCK, A, B]).tolist()


def test_an_axis_called_y_is_not_the_label(tmp_path):
    dataset = read(tmp_path, log("x,y,side", A, B, FLAG), size=2)
    assert (rows(dataset), dataset.labels.tolist()) == (np.transpose([A, B]).tolist(), FLAG)
    assert "taken from 'side'" in dataset.notes[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (log("a,b,c,class,target", A, B, C, FLAG, FLAG), "each headed as a label"),
        (log("a,b,c,who,what", A, B, C, ["ann"] * 24, ["sit"] * 24), "a label or a note"),
        (log("a,b,c,label", CLOCK, A, B, C, FLAG), "line 1 has 4 headings"),
        (log("seq,a,b,c,label", CLOCK, ["n/a", *A[1:]], B, C, FLAG), "4 columns of values"),
        (log("date,a,b,c,label", DAYS, ["n/a", *A[1:]], B, C, ["sit"] * 24), "line 2 has 'n/a'"),
        (log("", DAYS, ["n/a", *A[1:]], B, C, ["sit"] * 24), "line 1 has 'n/a'"),
        (log("a,b,c", A, B, C).replace(f"\n{A[5]},", "\n#N/A,"), "line 7 has '#N/A'"),
    ],
)
def test_no_column_or_row_takes_the_place_of_another(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("header", ["label,a,b,d", "label a b d", "Bench log\nlabel, a, b, d"])
def test_the_header_that_numpy_writes_names_the_columns(tmp_path, delimiter, header):
    table = np.transpose([FLAG[::-1], A, B, FLAG])
    np.savetxt(tmp_path / "log.txt", table, delimiter=delimiter, header=header, footer="24 rows")
    dataset = DataSource.of(tmp_path / "log.txt").read({"x": (3,)})
    assert (rows(dataset), dataset.labels.tolist()) == (table[:, 1:].tolist(), FLAG[::-1])


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_a_line_may_hold_a_whole_image(tmp_path, delimiter):
    images = np.random.default_rng(0).random((2, 96 * 96))
    np.savetxt(tmp_path / "images.csv", images, delimiter=delimiter)
    assert rows(DataSource.of(tmp_path / "images.csv").read({"x": (96 * 96,)})) == images.tolist()


@pytest.mark.parametrize("line", [2, 257, 258, 1500])
@pytest.mark.parametrize(
    ("fault", "cell"), [("1,2V,3,0", "2V"), ("1,2,inf,0", "inf"), ("1,2,3,oops", "oops")]
)
def test_a_fault_anywhere_in_a_long_file_is_named_by_its_line(tmp_path, line, fault, cell):
    lines = ["ax,ay,az,label", *(f"{number},2,3,{number % 2}" for number in range(1500))]
    lines[line - 1] = fault
    with pytest.raises(InputError, match=f"line {line} has '{cell}'"):
        read(tmp_path, "\n".join(lines))
