import re

import pytest

import tinykiln
from tests.support.firmware import small_cnn, wide_cnn
from tests.support.projects import export, run, write
from tinykiln.projects import FORMATS


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_an_export_is_the_same_bytes_from_any_folder_in_any_process(tmp_path):
    for seed, folder in enumerate(("here", "else where")):
        write(tmp_path / folder, {"net.tflite": wide_cnn()})
        model, output = tmp_path / folder / "net.tflite", tmp_path / folder / "net"
        options = ("--cpu", "cortex-m7", "--optimize", "ram", "--format", "zephyr")
        run("tinykiln", "export", model, *options, "-o", output, PYTHONHASHSEED=seed)
    assert contents(tmp_path / "here") == contents(tmp_path / "else where")


@pytest.mark.parametrize("layout", FORMATS)
def test_an_export_holds_no_date_and_no_path(tmp_path, layout):
    cpu = "rv32imac" if layout == "espidf" else "cortex-m4"
    export(small_cnn(), tmp_path, cpu=cpu, format=layout)
    for content in contents(tmp_path).values():
        assert not re.search(rb"\d{4}-\d\d-\d\d|\d\d:\d\d|(?<![\w.*/])/\w+/\w+", content)


@pytest.mark.parametrize(
    ("layout", "listing"), [("cmake", "CMakeLists.txt"), ("zephyr", "zephyr/CMakeLists.txt")]
)
def test_a_format_lists_every_source_of_the_tflm_engine_too(tmp_path, layout, listing):
    export(small_cnn(), tmp_path, cpu="cortex-m4", format=layout, engine="tflm")
    sources = {path.name for path in tmp_path.rglob("*.c*")}
    assert {"model.cpp", "model_self_test.c"} <= sources
    assert set(re.findall(r"model\w*\.c\w*", (tmp_path / listing).read_text())) == sources
    run("gcc", "-Werror", "-c", *tmp_path.rglob("*.c"), cwd=tmp_path)


def test_exporting_again_removes_our_stale_files_and_touches_nothing_else(tmp_path):
    theirs = {"src/main.c": b"int main;", "model_notes.c": b"/* mine */"}
    write(tmp_path / "used", theirs)
    export(small_cnn(), tmp_path / "used", cpu="avr", format="arduino")
    for folder in ("used", "fresh"):
        export(wide_cnn(), tmp_path / folder, name="other")
        export(wide_cnn(), tmp_path / folder, cpu="cortex-m4", format="cmake")
    assert contents(tmp_path / "used") == contents(tmp_path / "fresh") | theirs


def test_a_format_never_replaces_the_users_own_build_file(tmp_path):
    write(tmp_path, {"CMakeLists.txt": "project(mine)"})
    with pytest.raises(tinykiln.InputError, match="CMakeLists"):
        export(small_cnn(), tmp_path, format="cmake")
    assert contents(tmp_path) == {"CMakeLists.txt": b"project(mine)"}


def test_an_unknown_format_or_hook_is_refused_with_those_that_there_are(tmp_path):
    with pytest.raises(tinykiln.InputError, match="zephyr"):
        export(small_cnn(), tmp_path, format="keil")
    with pytest.raises(tinykiln.InputError, match="platformio"):
        tinykiln.hook("keil", tmp_path)
