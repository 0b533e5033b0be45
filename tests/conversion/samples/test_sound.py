import numpy as np
import pytest
import soundfile

from tinykiln.conversion.samples import DataSource, WindowRequest
from tinykiln.errors import InputError
from tinykiln.features.host import features_of
from tinykiln.features.settings import FrontEnd

LOGMEL = FrontEnd.of("logmel", 8000, bands=10)
ROWS = 9
WINDOW = LOGMEL.samples_for(ROWS)


def tone(seconds, rate=8000, level=0.5):
    return level * np.sin(2 * np.pi * 440 * np.arange(round(seconds * rate)) / rate)


def save(path, sound, rate=8000, subtype="PCM_16", format="WAV"):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, sound, rate, subtype, format=format)
    return path


def read(data, shape=(ROWS, 10), stateful=False, **request):
    window = WindowRequest(features="logmel", sample_rate=8000, **request)
    return DataSource.of(data).read({"x": shape}, stateful=stateful, window=window)


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(-9000, 9000, count).astype(np.int16)


@pytest.mark.parametrize(
    ("rate", "channels", "subtype", "format"),
    [
        (8000, 1, "PCM_U8", "WAV"),
        (44100, 2, "PCM_16", "WAV"),
        (48000, 6, "PCM_24", "WAVEX"),
        (96000, 2, "FLOAT", "WAVEX"),
        (22050, 1, "PCM_32", "RF64"),
        (8000, 1, "ULAW", "WAV"),
    ],
)
def test_a_sound_is_the_same_however_it_was_saved(tmp_path, rate, channels, subtype, format):
    sound = np.tile(tone(0.25, rate)[:, None], channels)
    path = save(tmp_path / "TAKE.WAV", sound, rate, subtype, format)
    [recording] = DataSource.of(path).sound(LOGMEL).items
    assert recording.values.dtype == np.int16
    assert abs(len(recording.values) - 2000) <= 1
    error = recording.values[100:1900] / 32768 - tone(0.25)[100:1900]
    assert np.abs(error).max() < 0.02


def test_what_is_too_high_for_the_rate_is_filtered_out_and_not_folded_down(tmp_path):
    whistle = 0.5 * np.sin(2 * np.pi * 7000 * np.arange(12000) / 48000)
    [recording] = DataSource.of(save(tmp_path / "a.wav", whistle, 48000)).sound(LOGMEL).items
    assert np.abs(recording.values[200:-200]).max() < 4


def test_a_sample_keeps_the_very_pcm_that_its_features_come_from(tmp_path):
    pcm = noise(WINDOW + 100)
    dataset = read(save(tmp_path / "a.wav", pcm))
    assert dataset.recorded(0).tolist() == pcm[:WINDOW].tolist()
    assert dataset[0][0].tolist() == features_of(LOGMEL, pcm).tolist()


def test_a_short_clip_is_centred_and_so_is_the_event_in_a_long_one(tmp_path):
    word = noise(320)
    save(tmp_path / "no/short.wav", word)
    save(tmp_path / "yes/long.wav", np.concatenate([np.zeros(8000, "h"), word, np.zeros(999, "h")]))
    (tmp_path / "yes/long.txt").write_text("1.0\t1.04\tyes\n")
    dataset = read(tmp_path)
    assert (dataset.classes, dataset.labels.tolist()) == (("no", "yes"), [0, 1])
    for index in (0, 1):
        heard = np.flatnonzero(dataset.recorded(index))
        assert len(heard) == np.count_nonzero(word)
        assert abs(heard.mean() - WINDOW / 2) < 2 * LOGMEL.hop


def test_a_long_steady_sound_gives_many_windows_of_one_recording(tmp_path):
    save(tmp_path / "fan/1.wav", noise(10 * 1600))
    path = save(tmp_path / "pump/1.wav", noise(5 * 1600))
    assert [len(each) for each in read(tmp_path).recordings] in ([9, 4], [10, 5], [9, 5], [10, 4])
    # With no label, they are the windows that a device would meet.
    unlabelled = read(path, stride=2)
    assert len(unlabelled) == (LOGMEL.rows_in(8000) - ROWS) // 2 + 1
    assert unlabelled.recorded(1).tolist() == noise(8000)[320 : 320 + WINDOW].tolist()


def test_a_model_with_state_hears_every_sample_of_a_clip_once(tmp_path):
    pcm = noise(LOGMEL.samples_for(12))
    dataset = read(save(tmp_path / "a.wav", pcm), (3, 10), stateful=True)
    assert dataset.recordings == (range(4),)
    assert np.concatenate([dataset.recorded(each) for each in range(4)]).tolist() == pcm.tolist()
    rows = np.concatenate([dataset[each][0] for each in range(4)])
    assert rows.tolist() == features_of(LOGMEL, pcm).tolist()


CLIPS = noise((4, WINDOW))


@pytest.mark.parametrize(
    "data",
    [
        (CLIPS, [0, 1, 1, 0]),
        (CLIPS.astype(np.int64), [0, 1, 1, 0]),
        (CLIPS[..., None] / 32768, [0, 1, 1, 0]),
        [(CLIPS[:2], np.array([0, 1])), (CLIPS[2:], np.array([1, 0]))],
    ],
)
def test_arrays_of_pcm_are_counts_or_floats_of_full_scale(data):
    dataset = read(data)
    assert dataset.labels.tolist() == [0, 1, 1, 0]
    assert dataset.recorded(2).tolist() == CLIPS[2].tolist()


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((4, ROWS, 10)), "the model takes sound"),
        (np.ones((WINDOW, 2)), "the model takes sound"),
        (CLIPS * 0.37, "not PCM"),
        (CLIPS.astype(np.int32) << 8, "not PCM"),
        (np.full((1, WINDOW), np.nan), "not PCM"),
    ],
)
def test_an_array_that_is_not_pcm_is_refused(array, message):
    with pytest.raises(InputError, match=message):
        read(array)


def test_a_log_of_one_channel_is_vibration(tmp_path):
    pcm = noise(2 * WINDOW)
    rows = [f"{value},{'ok' if index < WINDOW else 'worn'}" for index, value in enumerate(pcm)]
    (tmp_path / "log.csv").write_text("\n".join(["z,label", *rows]))
    dataset = read(tmp_path / "log.csv")
    assert dataset.labels.tolist() == [0, 1]
    assert dataset.recorded(1).tolist() == pcm[WINDOW:].tolist()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_bytes(b""), "cannot read the sound in"),
        (lambda path: path.write_bytes(b"RIFF\xff\xff\xff\xffWAVEfmt "), "cannot read the sound"),
        (lambda path: save(path, np.zeros(0)), "has no sound in it"),
        (lambda path: save(path, np.full(9, np.nan), subtype="FLOAT"), "samples of nan"),
        (lambda path: save(path, np.full(9, 900.0), subtype="FLOAT"), "full scale is 1"),
        (lambda path: save(path, np.zeros(9), rate=1), "1 samples a second"),
    ],
)
def test_a_file_that_cannot_be_heard_is_named(tmp_path, write, message):
    save(tmp_path / "good.wav", tone(0.1))
    write(tmp_path / "poor.wav")
    with pytest.raises(InputError, match=message) as error:
        read(tmp_path)
    assert "poor.wav" in error.value.message


def test_sound_needs_a_front_end(tmp_path):
    with pytest.raises(InputError, match="--features"):
        DataSource.of(save(tmp_path / "a.wav", tone(0.1))).read({"x": (9, 10)})


@pytest.mark.parametrize("gains", [(1, 0), (0.001, 1), (1, -1), (1, 0, 1, -1)])
def test_a_dead_or_inverted_channel_takes_nothing_from_the_sound(tmp_path, gains):
    path = save(tmp_path / "a.wav", np.outer(tone(0.1), gains))
    [recording] = DataSource.of(path).sound(LOGMEL).items
    assert np.abs(np.abs(recording.values / 32768) - np.abs(tone(0.1))).max() < 0.001


def test_only_edge_impulses_names_label_a_folder_without_subfolders(tmp_path):
    for name in ("yes.1c0v.s1", "yes.1c0v.s2", "no.wav.2d4f.ingestion-6d"):
        save(tmp_path / f"exported/{name}.wav", tone(0.1))
    for name in ("monday_1", "monday_2", "friday_1"):
        save(tmp_path / f"loose/{name}.wav", tone(0.1))
    exported = read(tmp_path / "exported")
    assert (exported.classes, exported.labels.tolist()) == (("no", "yes"), [0, 1, 1])
    assert [origin.source for origin in exported.origins] == ["", "yes.1c0v", "yes.1c0v"]
    assert read(tmp_path / "loose").labels is None
