"""The commands, Python and links in the docs, tried as a reader would try them."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import create_autospec

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import tinykiln
from tests.support.builder import Builder
from tinykiln.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for pattern in ("*.md", "docs/*.md", "examples/*/*.md", "firmware/*/*.md")
    for page in ROOT.glob(pattern)
]
TUTORIAL = ROOT / "docs/tutorial.md"
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
DIGITS = ROOT / "examples/digits"
#: These are only parsed. They need a board, a library or a data set that the reader brings, install
#: things, or take minutes; each has a shorter form among the other tests.
ONLY_PARSED = re.compile(
    r"^(flash|validate|profile|monitor .*--board)(?!.*--emulate)"
    r"|^(fit|train|setup) |--tflm |--elf |--recordings "
)


def blocks(page, languages):
    fenced = FENCED.findall(page.read_text())
    return [text for language, text in fenced if language in languages]


def commands(page):
    text = "".join(blocks(page, ("sh", "", "console"))).replace("\\\n", "")
    return re.findall(r"^(?:\$ )?(?:\.venv/bin/)?tinykiln (.*)", text, re.MULTILINE)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """A folder in which the bundled example stands in for each model that the docs name."""
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    model = tinykiln.convert(DIGITS / "digits.keras", DIGITS / "samples.npz", "digits.tflite")
    for name in ("kws", "model"):
        Path(f"{name}.tflite").write_bytes(model.graph.source)
    b = Builder()
    features = b.input((1, 3, 40), quantization=(26 / 255, -128))
    Path("okay_nabu.tflite").write_bytes(b.build(b.dense(b.flatten(features), 4)))
    return model


def without_figures(line):
    """The words of a line of output. Its figures may move as the compiler improves."""
    return " ".join(re.sub(r"\d[\d,.]*", "N", line).split())


def follow(line, shown):
    """Runs a command of the tutorial, and compares it with the lines shown under it."""
    if line.startswith("tinykiln "):
        result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
        fails = any(each.startswith("error:") for each in shown)
        assert result.exit_code == (1 if fails else 0), f"{line}\n{result.output}"
        printed = without_figures(result.output)
        for each in shown:
            assert without_figures(each.removesuffix("...")) in printed, line
    else:
        done = subprocess.run(line, shell=True, check=True, capture_output=True, text=True)
        assert done.stdout.splitlines() == shown


def test_the_tutorial_goes_as_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    files = {"toml": "tinykiln.toml", "c": "main.c"}
    _installation, *steps = FENCED.findall(TUTORIAL.read_text())
    for language, text in steps:
        if language in files:
            Path(files[language]).write_text(text)
            continue
        for command in text.removeprefix("$ ").split("\n$ "):
            line, *shown = command.splitlines()
            follow(line, shown)


def test_every_page_that_the_source_names_exists():
    for folder in ("converter", "templates", "firmware", "benchmarks", "examples"):
        for suffix in ("py", "j2", "c", "h", "yml"):
            for source in (ROOT / folder).rglob(f"*.{suffix}"):
                for page in re.findall(r"docs/[\w-]+\.md", source.read_text("utf-8")):
                    assert (ROOT / page).exists(), f"{source} names {page}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page) and page != TUTORIAL], ids=name_of
)
def test_the_commands_of_a_page_succeed_in_order(page, desk):
    for line in commands(page):
        verb, *arguments = shlex.split(line.replace("~/", ""), comments=True)
        if ONLY_PARSED.search(line):
            typer.main.get_command(app).commands[verb].make_context(verb, arguments)
        else:
            result = CliRunner().invoke(app, [verb, *arguments], catch_exceptions=False)
            assert result.exit_code == 0, f"{line}\n{result.stderr}"


@pytest.mark.parametrize("page", ["README.md", "docs/commands.md"])
def test_the_python_of_a_page_runs(page, desk):
    (snippet,) = blocks(ROOT / page, ("python",))
    exec(snippet, {})
    assert list(Path("build/digits").glob("*.c"))


def test_the_search_in_the_manual_calls_the_api_as_it_is():
    (snippet,) = blocks(ROOT / "docs/training.md", ("python",))
    api = SimpleNamespace()
    api.fit, api.flash = map(create_autospec, (tinykiln.fit, tinykiln.flash))
    exec(snippet, {"tinykiln": api})
    api.flash.assert_called_once()


def test_the_bench_test_in_the_manual_passes(desk):
    Path("test_digits.py").write_text(blocks(ROOT / "docs/bench.md", ("python",))[0])
    Path("test.npz").symlink_to(DIGITS / "samples.npz")
    np.save("seven.npy", next(s for s in desk.samples(100) if s.label == 7).inputs[0])
    options = ["-q", "test_digits.py", "--board", "atmega328p", "--emulate"]
    subprocess.run([sys.executable, "-m", "pytest", *options], check=True)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings_that_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\]\((docs/[\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {name_of(page) for page in ROOT.glob("docs/*.md")}
