import hashlib
import subprocess
import sys

import msgspec
import numpy as np
import pytest
import scipy.fft

from tests.support.oracle import oracle
from tinykiln.errors import InputError
from tinykiln.features import host
from tinykiln.features.graph import front_end_graph
from tinykiln.features.host import features_of, quantize_features
from tinykiln.features.settings import FRONT_END_KINDS, FrontEnd
from tinykiln.model.reference import Reference


def trying_sound():
    """Noise from silent to clipped, and faint noise with clicks of -32768. It is all integers."""
    digest = hashlib.shake_128(b"sound").digest(2 * 8 * 4000)
    noise = np.frombuffer(digest, "<i2").reshape(8, -1).astype(np.int64)
    parts = noise * np.array([[0], [1], [30], [900], [2**15], [2**18], [300], [20]]) >> 15
    parts[-1, ::37] = -32768
    return parts.clip(-32768, 32767).astype(np.int16).ravel()


def digest_of(values):
    return hashlib.sha256(values.tobytes()).hexdigest()[:16]


def tone(hertz, amplitude, rate, samples):
    return np.rint(amplitude * np.sin(2 * np.pi * hertz * np.arange(samples) / rate)).astype("<i2")


def frames_of(front_end, clip):
    starts = range(0, len(clip) - front_end.frame + 1, front_end.hop)
    return [[clip[start : start + front_end.frame]] for start in starts]


def device_rows(graph, frames):
    reference = Reference(graph)
    return np.array([reference.run(frame)[graph.outputs["features"]] for frame in frames])


@pytest.mark.parametrize(
    ("settings", "digest"),
    [
        ((16_000, 30, 20, 40), "4349dec81dc4c034"),
        ((16_000, 30, 10, 40), "a0299da7d4a36dd5"),
        ((8000, 25, 10, 32), "71474347f92fd5d4"),
    ],
)
def test_microfrontend_gives_the_levels_of_tflite_micros_library(settings, digest):
    """These digests are of what that library gave for this sound, when built from its source."""
    features = features_of(FrontEnd.of("microfrontend", *settings), trying_sound())
    assert digest_of(np.rint(features * 25.6).astype("<i2")) == digest


@pytest.mark.parametrize(
    ("kind", "digest"),
    [
        ("logmel", "546e743ac2324244"),
        ("mfcc", "b759f3126dd42fe1"),
        ("spectrum", "6ab8761da452d9b1"),
    ],
)
def test_the_bytes_that_stored_models_were_trained_on_never_change(kind, digest):
    """Do not record these again. A front end that gives other bytes needs another name."""
    front_end = FrontEnd.of(kind)
    features = features_of(front_end, trying_sound())
    assert digest_of(quantize_features(front_end, features, 0.07, -90)) == digest


@pytest.mark.parametrize("scale", [0.10171568, 0.10196079])
def test_micro_speech_and_microwakeword_get_the_scaling_of_their_firmware(scale):
    levels = np.arange(800)
    expected = np.minimum((levels * 256 + 333) // 666 - 128, 127)
    actual = quantize_features(FrontEnd.of("microfrontend"), levels / 25.6, scale, -128)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("kind", FRONT_END_KINDS)
@pytest.mark.parametrize(("scale", "zero_point"), [(0.0571, -128), (0.377, 41), (0.0009, 127)])
def test_the_hosts_features_quantize_to_the_devices_bytes(kind, scale, zero_point):
    front_end = FrontEnd.of(kind, 8000, frame_ms=40, hop_ms=40)
    clip = trying_sound()
    features = features_of(front_end, clip)
    rows = device_rows(front_end_graph(front_end, scale, zero_point), frames_of(front_end, clip))
    np.testing.assert_array_equal(quantize_features(front_end, features, scale, zero_point), rows)
    nearest = np.clip(features / scale + zero_point, -128, 127)
    assert abs(rows - nearest).max() < 0.501


@pytest.mark.parametrize("kind", FRONT_END_KINDS)
def test_tflite_micro_runs_a_front_end_alike_unless_a_sample_is_the_least(kind):
    front_end = FrontEnd.of(kind, hop_ms=30)
    graph = front_end_graph(front_end, 0.11, -100)
    frames = frames_of(front_end, np.maximum(trying_sound(), -32767))
    theirs = [run[graph.outputs["features"]] for run in oracle(graph, frames)]
    np.testing.assert_array_equal(device_rows(graph, frames), theirs)


def test_clips_are_independent_however_they_are_split_into_blocks(monkeypatch):
    front_end = FrontEnd.of("microfrontend")
    clips = trying_sound().reshape(2, 2, -1)
    alone = [[features_of(front_end, clip) for clip in pair] for pair in clips]
    np.testing.assert_array_equal(features_of(front_end, clips), alone)
    monkeypatch.setattr(host, "_BLOCK_SAMPLES", 5 * front_end.frame)
    np.testing.assert_array_equal(features_of(front_end, clips), alone)


@pytest.mark.parametrize("rows", [0, 1, 49])
def test_so_many_samples_are_the_fewest_that_make_so_many_rows(rows):
    front_end = FrontEnd.of("logmel")
    silence = np.zeros(front_end.samples_for(rows), np.int16)
    assert features_of(front_end, silence).shape == (rows, 40)
    assert len(features_of(front_end, silence[1:])) == max(rows - 1, 0)


@pytest.mark.parametrize("gain", [8, 128, 2048])
def test_logmel_of_a_quiet_sound_is_that_of_a_loud_one_less_a_constant(gain):
    front_end = FrontEnd.of("logmel", 8000)
    quiet = np.random.default_rng(0).integers(-15, 16, 8000).astype(np.int16)
    loud = features_of(front_end, quiet * np.int16(gain))
    errors = loud - np.log(gain) - features_of(front_end, quiet)
    assert np.sqrt(np.mean(errors**2)) < 0.03


def test_clipping_does_not_make_logmel_overflow():
    front_end = FrontEnd.of("logmel")
    clipped = trying_sound()[20_000:26_000]
    assert clipped.min() == -32768
    errors = features_of(front_end, clipped) - np.log(2) - features_of(front_end, clipped // 2)
    assert abs(errors).max() < 0.1


@pytest.mark.parametrize(
    ("rate", "frame_ms", "bands"), [(8000, 30, 64), (48_000, 2, 32), (1000, 16, 4)]
)
def test_no_band_of_logmel_is_empty(rate, frame_ms, bands):
    front_end = FrontEnd.of("logmel", rate, frame_ms, bands=bands)
    assert features_of(front_end, trying_sound()[12_000:16_000]).mean(axis=0).min() > 5


def test_mfcc_is_the_orthonormal_cosine_transform_of_logmel():
    logmel = features_of(FrontEnd.of("logmel"), trying_sound())
    expected = scipy.fft.dct(logmel, norm="ortho")[:, :13]
    actual = features_of(FrontEnd.of("mfcc"), trying_sound())
    np.testing.assert_allclose(actual, expected, rtol=0.005, atol=0.2)


@pytest.mark.parametrize("rate", [10, 100, 3200, 44_100])
def test_a_vibration_shows_in_its_own_band_of_the_spectrum_despite_an_offset(rate):
    front_end = FrontEnd.of("spectrum", rate)
    for band in (3, front_end.bands - 2):
        bins_in_band = front_end.fft_length // 2 // front_end.bands
        middle = band * bins_in_band + (bins_in_band + 1) / 2
        clip = tone(middle * rate / front_end.fft_length, 200, rate, front_end.frame) + 1000
        assert 1 + features_of(front_end, clip)[0, 1:].argmax() == band


def test_the_defaults_are_those_of_micro_speech():
    assert FrontEnd.of("microfrontend") == FrontEnd("microfrontend", 16_000, 480, 320, 40)


def test_times_are_rounded_down_from_their_decimals():
    assert FrontEnd.of("logmel", 10_000, frame_ms=8.7, hop_ms=4.19) == FrontEnd(
        "logmel", 10_000, 87, 41, 32
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (("mel",), "no front end called 'mel'"),
        (("logmel", 16), "a sample rate of 1,000 to 384,000 Hz, not 16"),
        (("spectrum", 0), "a sample rate of 1 to"),
        (("logmel", 16_000, 480), "a frame of 16 to 4,096 samples at 16,000 Hz, not 7680"),
        (("logmel", 16_000, 0.03), "a frame of 16 to"),
        (("logmel", 16_000, float("nan")), "cannot last nan ms"),
        (("logmel", 16_000, 30, 40), "a hop of 1 to 480 samples"),
        (("logmel", 16_000, 30, -1), "a hop of 1 to 480 samples"),
        (("logmel", 8000, 30, 20, 65), "a row of 1 to 64 bands"),
    ],
)
def test_bad_settings_are_refused_with_their_limits(settings, cause):
    with pytest.raises(InputError, match=cause):
        FrontEnd.of(*settings)


@pytest.mark.parametrize("scale", [0, 1e-12, 1e9, float("nan")])
def test_an_input_that_cannot_hold_features_is_refused(scale):
    with pytest.raises(InputError, match="cannot hold the features"):
        front_end_graph(FrontEnd.of("logmel"), scale, 0)


def test_a_stored_record_is_read_and_checked():
    stored = b'{"kind":"mfcc","sample_rate":8000,"frame":240,"hop":160,"bands":13}'
    assert msgspec.json.decode(stored, type=FrontEnd) == FrontEnd.of("mfcc", 8000)
    with pytest.raises(InputError, match="a hop of 1 to 240"):
        msgspec.json.decode(stored.replace(b"160", b"0"), type=FrontEnd)


def test_the_settings_import_no_numpy():
    code = "import sys, tinykiln.features.settings; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
