"""A microWakeWord model gets the hop of its manifest."""

import json

import pytest

import tinykiln
from tests.support.windows import network, streaming_network
from tinykiln.conversion.samples import Record

FIRST = {"type": "micro", "version": 1, "micro": {"probability_cutoff": 0.5}}
SECOND = {"type": "micro", "version": 2, "wake_word": "Héj", "micro": {"feature_step_size": 10}}


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "word.tflite"
    path.write_bytes(streaming_network(3, 40).source)
    return path


def load(path, **options):
    options = tinykiln.ConvertOptions(features="microfrontend", **options)
    return tinykiln.load_model(path, options=options)


def hop_of(path, **options):
    return Record.of(load(path, **options).graph).window.front_end.hop


@pytest.mark.parametrize(
    ("manifest", "encoding", "samples"),
    [(FIRST, "utf-8", 320), (SECOND, "utf-8", 160), (SECOND, "utf-8-sig", 160)],
)
def test_the_manifest_beside_a_model_gives_its_hop(model, caplog, manifest, encoding, samples):
    model.with_suffix(".json").write_text(json.dumps(manifest, ensure_ascii=False), encoding)
    assert hop_of(model) == samples and not caplog.records
    assert load(model).other_files == (model.with_suffix(".json"),)


def test_a_hop_that_contradicts_the_manifest_is_refused(model):
    model.with_suffix(".json").write_text(json.dumps(SECOND))
    assert hop_of(model, hop=10) == 160
    with pytest.raises(tinykiln.InputError, match="takes 10 ms"):
        load(model, hop=20)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "is missing"),
        ("{", "cannot be read"),
        ('{"fits": true}', "cannot be read"),
        (json.dumps(FIRST | {"version": 2}), "no feature_step_size"),
    ],
)
def test_a_streaming_model_whose_hop_is_unknown_says_so(model, caplog, text, cause):
    if text:
        model.with_suffix(".json").write_text(text)
    assert hop_of(model, hop=10) == 160 and not caplog.records
    assert hop_of(model) == 320
    assert cause in caplog.text and "--hop 10" in caplog.text


def test_a_model_without_state_gets_the_default_quietly(model, caplog):
    model.write_bytes(network(4, 40).source)
    assert hop_of(model) == 320 and not caplog.records
