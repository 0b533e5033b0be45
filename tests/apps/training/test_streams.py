"""Training on sound and on logs: the input that suits them, their split, and their augmentation."""

import numpy as np
import pytest
import soundfile
from PIL import Image

from tinykiln import ConvertOptions, InputError, TrainOptions
from tinykiln.apps.training import TrainingData
from tinykiln.apps.training.survey import input_shape_for, with_front_end_for
from tinykiln.conversion.inputs import InputOptions
from tinykiln.conversion.samples import DataSource, WindowRequest
from tinykiln.features.host import features_of


def save_sounds(root, seconds, rate=8000, each=5):
    for label, pitch in (("high", 900), ("low", 300)):
        (root / label).mkdir()
        for take in range(each):
            sound = 0.2 * np.sin(2 * np.pi * (pitch + take) * np.arange(seconds * rate) / rate)
            soundfile.write(root / label / f"{take}.wav", sound, rate)
    return DataSource.of(root)


def save_log(root, lengths):
    """Two classes, each with recordings of these lengths. A channel is 1,000 times the other."""
    random = np.random.default_rng(0)
    blocks = [
        "".join(f"{a:.3f},{5000 + 1000 * b:.3f},{label}\n" for a, b in random.normal(size=(n, 2)))
        for label in ("up", "down")
        for n in lengths
    ]
    (root / "log.csv").write_text("a,b,label\n" + "\n".join(blocks))
    return DataSource.of(root / "log.csv")


def survey(source, length=None, takes_rows=True, **options):
    request = InputOptions.of(with_front_end_for(source, ConvertOptions(**options))).window
    return input_shape_for(source, request, length, takes_rows=takes_rows), request


def prepared(source, shape, request, **options):
    dataset = source.read({"x": shape}, window=request)
    return TrainingData.of(source, {"x": shape}, [(2,)], TrainOptions(**options), dataset)


@pytest.mark.parametrize(
    ("seconds", "rate", "options", "expected"),
    [
        (0.5, 8000, {}, ((24, 40), 8000)),
        (1, 44100, {"features": "mfcc"}, ((49, 13), 16000)),
        (0.5, 8000, {"sample_rate": 16000, "hop": 10}, ((48, 40), 16000)),
        (5, 8000, {}, ((49, 40), 8000)),
    ],
)
def test_the_window_holds_the_clips_at_no_higher_a_rate_than_theirs(
    tmp_path, seconds, rate, options, expected
):
    shape, request = survey(save_sounds(tmp_path, seconds, rate, each=1), **options)
    assert (shape, request.sample_rate) == expected


@pytest.mark.parametrize(
    ("lengths", "length", "expected"),
    [([20, 23, 21], None, (20, 2)), ([400], None, (64, 2)), ([400], 50, (50, 2))],
)
def test_the_window_of_a_log_is_a_gesture_or_a_part_of_a_long_recording(
    tmp_path, lengths, length, expected
):
    source = save_log(tmp_path, lengths)
    assert survey(source, length)[0] == expected
    assert survey(source, length, takes_rows=False)[0] == (*expected, 1)


@pytest.mark.parametrize(("colour", "channels"), [((9, 9, 9), 1), ((9, 0, 0), 3)])
def test_images_and_arrays_give_their_own_shape(tmp_path, colour, channels):
    Image.new("RGB", (6, 4), colour).save(tmp_path / "a.png")
    assert survey(DataSource.of(tmp_path), takes_rows=False)[0] == (4, 6, channels)
    assert survey(DataSource.of(np.zeros((5, 4, 6))), takes_rows=False)[0] == (4, 6, 1)


def test_no_recording_is_both_trained_and_measured_on(tmp_path, caplog):
    data = prepared(save_log(tmp_path, [30, 40, 50, 30]), (8, 2), WindowRequest(stride=1))
    for recording in data.training.dataset.recordings:
        assert sum(not set(recording).isdisjoint(part) for part in data.split) == 1
    assert not caplog.text


def test_an_only_recording_is_cut_in_time_with_a_warning(tmp_path, caplog):
    data = prepared(save_log(tmp_path, [100]), (8, 2), WindowRequest(stride=1))
    parts = (data.training, data.validation, data.test)
    readings = [set(map(tuple, part.raw().reshape(-1, 2))) for part in parts]
    assert sum(map(len, readings)) == len(set.union(*readings)) == 200
    assert "only one recording of down, up" in caplog.text

    with pytest.raises(InputError, match="too little of class down"):
        prepared(save_log(tmp_path, [20]), (8, 2), WindowRequest(stride=1))


def test_each_channel_gets_a_scale_of_its_own(tmp_path):
    data = prepared(save_log(tmp_path, [40] * 3), (8, 2), WindowRequest())
    scaled = data.evened_channels(2)(data.training.raw()).reshape(-1, 2)
    np.testing.assert_allclose([scaled.mean(axis=0), scaled.std(axis=0)], [[0, 0], [1, 1]], 0, 1e-4)


def test_sound_is_shifted_scaled_and_made_noisy_in_the_same_way_for_a_seed(tmp_path):
    source = save_sounds(tmp_path, 0.2)
    _, request = survey(source)
    data = prepared(source, (24, 40), request)
    one = data.training[:1]
    [plain] = one.recorded().astype(float)
    takes = np.concatenate([one.varied(0, epoch).recorded() for epoch in range(40)]).astype(float)

    centres = np.square(takes) @ np.arange(len(plain)) / np.square(takes).sum(axis=1)
    gains = takes.std(axis=1) / plain.std()
    assert np.ptp(centres) > 0.2 * len(plain)
    assert 0.49 < gains.min() < 0.7 < 1.5 < gains.max() < 2.1
    assert 20 < np.count_nonzero(takes[:, :50].any(axis=1)) < 40

    varied = one.varied(0, 3)
    assert varied.recorded().tolist() == takes[3:4].tolist()
    front_end = one.dataset.window.front_end
    assert varied.raw().tolist() == features_of(front_end, varied.recorded()).tolist()
    # What is measured is never changed.
    assert not data.validation.variation and not data.test.variation


def save_commands(root, speakers):
    """Speech Commands' layout. Returns the names of the clips, in the order that they are read."""
    random = np.random.default_rng(0)
    clips = [
        f"{word}/{speaker}_nohash_{take}.wav"
        for word in ("no", "yes")
        for speaker in speakers
        for take in range(3)
    ]
    lengths = dict.fromkeys(clips, 1600) | {f"zz_noise/{name}.wav": 40_000 for name in "abc"}
    for name, length in lengths.items():
        (root / name).parent.mkdir(exist_ok=True)
        soundfile.write(root / name, random.uniform(-0.1, 0.1, length), 8000)
    return clips


def speakers_by_part(root, clips):
    source = DataSource.of(root)
    shape, request = survey(source)
    assert shape == (9, 40), "the long recordings of noise set the window"
    dataset = source.read({"x": shape}, window=request)
    parts = TrainingData.of(source, {"x": shape}, [(3,)], TrainOptions(), dataset).split
    names = [[clips[index] for index in part if index < len(clips)] for part in parts]
    return [{name.split("/")[1][0] for name in part} for part in names]


def test_no_speaker_is_both_trained_and_measured_on(tmp_path, caplog):
    clips = save_commands(tmp_path, "abcdefghij")
    assert list(map(len, speakers_by_part(tmp_path, clips))) == [7, 2, 1]

    for name, speakers in (("validation_list.txt", "c"), ("testing_list.txt", "de")):
        listed = [clip for clip in clips if clip.split("/")[1][0] in speakers]
        (tmp_path / name).write_text("\r\n".join([*listed, "up/gone.wav"]), "utf-8-sig")
    assert speakers_by_part(tmp_path, clips) == [set("abfghij"), {"c"}, {"d", "e"}]
    assert not caplog.text


def test_a_change_to_the_listed_split_makes_it_other_data(tmp_path):
    clips = save_commands(tmp_path, "abc")
    source = DataSource.of(tmp_path)
    (tmp_path / "validation_list.txt").write_text(clips[0])
    digests = set()
    for clip in clips[1:3]:
        (tmp_path / "testing_list.txt").write_text(clip)
        digests.add(source.digest())
    assert len(digests) == 2


def test_too_few_speakers_to_keep_apart_get_a_warning(tmp_path, caplog):
    speakers_by_part(tmp_path, save_commands(tmp_path, "ab"))
    assert "too few speakers or subjects of no, yes" in caplog.text


def test_a_copy_of_a_training_file_is_not_measured_on(tmp_path):
    source = save_sounds(tmp_path, 0.2, each=30)
    for path in sorted(tmp_path.glob("*/?.wav")):
        path.with_stem(f"{path.stem} copy").write_bytes(path.read_bytes())
    data = prepared(source, *survey(source))
    parts = (data.training, data.validation, data.test)
    clips = [set(map(bytes, part.recorded())) for part in parts]
    assert sum(map(len, clips)) == len(set.union(*clips)) == 60
