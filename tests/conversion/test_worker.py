"""The worker and the cache, with empty packages in the place of TensorFlow and Keras."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from filelock import FileLock

from tinykiln import progress
from tinykiln.conversion import cache, importers, worker
from tinykiln.conversion.accuracy import AccuracyReport
from tinykiln.conversion.inputs import InputOptions
from tinykiln.conversion.job import Conversion, Job, ModelFile
from tinykiln.conversion.options import ConvertOptions
from tinykiln.conversion.samples import DataSource
from tinykiln.errors import InputError, ToolError

WORK = """
import ctypes, os, runpy, sys, time
from filelock import FileLock
from tinykiln import progress
from tinykiln.errors import InputError

def run_script(job):
    sys.path.insert(0, str(job.model.script.parent))
    return runpy.run_path(str(job.model.script))["RESULT"]

def refuse(job):
    raise InputError("no", evidence=["because"], hint="Do otherwise.")

def count_and_die(job):
    with progress.task("outer"), progress.task("counting", 3) as advance:
        advance(2)
        while not os.path.exists("seen"):
            time.sleep(0.01)
        os._exit(7)

def hang(job):
    with FileLock("alive.lock"):
        open("hanging", "w").close()
        # As TensorFlow's converter does, this keeps the interpreter lock.
        ctypes.PyDLL(None).sleep(60)
"""
CALLER = """
import dataclasses, pathlib, signal, types
from tinykiln.conversion import importers, worker
from tinykiln.conversion.job import ModelFile
signal.signal(signal.SIGINT, signal.default_int_handler)
job = types.SimpleNamespace(model=ModelFile(pathlib.Path("model.keras"), "model"))
worker.call(dataclasses.replace(importers.KERAS, function="work:hang"), job, pathlib.Path.cwd())
"""


def importer(function):
    return replace(importers.KERAS, function=f"work:{function}")


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TINYKILN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "packages"))
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    Path("packages").mkdir()
    for name, text in {"tensorflow": "", "keras": "", "work": WORK}.items():
        Path(f"packages/{name}.py").write_text(text)
    for name in ("model.keras", "data.npy", "layers.py"):
        Path(name).touch()
    model = ModelFile(tmp_path / "model.keras", "model", True, tmp_path / "layers.py")
    return Job(model, DataSource.of("data.npy"), None, InputOptions.of(ConvertOptions()))


@pytest.fixture
def convert():
    """Gives the script's RESULT through the cache, and counts the worker's runs in `runs`."""

    def run(job, scratch):
        cached.runs += 1
        result = worker.call(importer("run_script"), job, scratch)
        return Conversion(result.encode(), AccuracyReport(0, 0, False, (), None, (), {}))

    def cached(job):
        with tempfile.TemporaryDirectory() as scratch:
            return cache.cached(job, Path(scratch), run).tflite.decode()

    cached.runs = 0
    return cached


def test_a_conversion_follows_every_file_that_the_users_code_imports_or_opens(job, convert):
    Path("layers.py").write_text(
        "import contextlib, near\n"
        "RESULT = near.far.GAIN + open('table.txt').read()\n"
        "with contextlib.suppress(OSError): RESULT += open('optional.txt').read()"
    )
    Path("near.py").write_text("import far")
    Path("packages/far.py").write_text("GAIN = '1'")
    Path("table.txt").write_text("a")
    assert (convert(job), convert(job), convert.runs) == ("1a", "1a", 1)
    Path("packages/far.py").write_text("GAIN = '2'")
    assert convert(job) == "2a"
    Path("table.txt").write_text("b")
    assert convert(job) == "2b"
    Path("optional.txt").write_text("!")
    assert (convert(job), convert(job), convert.runs) == ("2b!", "2b!", 4)
    Path("keras.json").write_text("{}")
    assert (convert(job), convert.runs) == ("2b!", 5)


def test_the_same_script_beside_other_neighbours_is_another_conversion(job, convert, tmp_path):
    for name in "ab":
        (folder := tmp_path / name).mkdir()
        (folder / "layers.py").write_text("from near import RESULT")
        (folder / "near.py").write_text(f"RESULT = '{name}'")
        assert convert(replace(job, model=replace(job.model, script=folder / "layers.py"))) == name


def test_a_conversion_follows_the_weights_that_lie_beside_an_onnx_model(job, tmp_path):
    def run(job, _):
        weights = job.model.path.with_name("weights")
        report = AccuracyReport(0, 0, False, (), None, (), {})
        return Conversion(weights.read_bytes(), report, (bytes(weights),))

    for name, weights in [("a", b"1"), ("a", b"2"), ("b", b"3")]:
        (folder := tmp_path / name).mkdir(exist_ok=True)
        (folder / "m.onnx").write_bytes(b"\x08\x09\x12\x07pytorch")
        (folder / "weights").write_bytes(weights)
        moved = replace(job, model=ModelFile(folder / "m.onnx", "m"))
        assert cache.cached(moved, tmp_path, run).tflite == weights


def test_a_model_that_was_replaced_during_its_conversion_is_not_kept(job, convert):
    Path("layers.py").write_text("RESULT = str(open('model.keras', 'w').write('next epoch'))")
    convert(job)
    Path("model.keras").write_text("")
    convert(job)
    assert convert.runs == 2


def test_the_key_follows_all_of_tinykilns_source_and_each_installed_version(tmp_path, monkeypatch):
    source = tmp_path / "model/reference/interpreter.py"
    source.parent.mkdir(parents=True)
    source.touch()
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    keys = [cache.software()]
    source.write_text("# edited")
    keys.append(cache.software())
    (tmp_path / "tinykiln-9.0.dist-info").mkdir()
    keys.append(cache.software())
    monkeypatch.setenv("TF_DISABLE_MKL", "1")
    keys.append(cache.software())
    assert len({*keys, cache.software()}) == 4


def test_a_refusal_in_the_worker_arrives_whole(job, tmp_path):
    with pytest.raises(InputError) as refusal:
        worker.call(importer("refuse"), job, tmp_path)
    assert str(refusal.value) == "no\n  because\nhint: Do otherwise."


@pytest.mark.parametrize(
    ("package", "source", "evidence"),
    [
        ("tensorflow", "raise TypeError('numpy has changed')", "numpy has changed"),
        ("tensorflow", "import os, signal; os.kill(os.getpid(), signal.SIGTERM)", "Terminated"),
        ("keras", "import a_missing_dependency", "a_missing_dependency"),
    ],
)
def test_a_package_that_fails_to_import_is_a_broken_installation_and_no_fault_of_the_model(
    job, tmp_path, package, source, evidence
):
    Path(f"packages/{package}.py").write_text(source)
    with pytest.raises(ToolError, match=f"installation is broken.*\n.*{evidence}") as failure:
        worker.call(importer("refuse"), job, tmp_path)
    assert "numpy 2." in failure.value.evidence[-1]
    assert "model" not in str(failure.value)


def test_training_reports_a_broken_installation_too(job):
    Path("packages/tensorflow.py").write_text("raise TypeError('numpy has changed')")
    command = [sys.executable, "-c", "import tinykiln.apps.zoo.quiet"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "ToolError: the installation is broken" in result.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_worker_ends_with_its_caller(job, ending):
    with subprocess.Popen([sys.executable, "-c", CALLER], stderr=subprocess.DEVNULL) as caller:
        while not Path("hanging").exists():
            assert caller.poll() is None
            time.sleep(0.02)
        os.kill(caller.pid, ending)
    with FileLock("alive.lock", timeout=20) as lock:
        assert lock.is_locked


def test_the_workers_progress_is_shown_as_it_runs_and_ends_with_it(job, tmp_path):
    events = []

    def advance(amount):
        events.append(amount)
        Path("seen").touch()

    @contextmanager
    def display(title, total):
        events.append((title, total))
        yield advance
        events.append(f"end of {title}")

    with progress.shown_on(display), pytest.raises(ToolError, match="exit status 7"):
        worker.call(importer("count_and_die"), job, tmp_path)
    assert events == [("outer", None), ("counting", 3), 2, "end of counting", "end of outer"]
