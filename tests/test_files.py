import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tinykiln import files
from tinykiln.errors import InputError
from tinykiln.files import write_directory, write_file


def visible(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.name[0] != "."}


def test_writing_again_replaces_and_removes_only_our_files(tmp_path):
    (tmp_path / "main.c").write_text("theirs")
    write_directory(tmp_path, {"a.c": "1", "old.c": "1"}, owner="a")
    write_directory(tmp_path, {"b.c": "1"}, owner="b")
    write_directory(tmp_path, {"a.c": "2"}, owner="a")
    assert visible(tmp_path) == {"main.c": "theirs", "a.c": "2", "b.c": "1"}


def test_a_foreign_file_in_the_way_stops_everything(tmp_path):
    (tmp_path / "b.c").write_text("theirs")
    with pytest.raises(InputError, match=r"b\.c"):
        write_directory(tmp_path, {"a.c": "1", "b.c": "1"}, owner="a")
    assert [path.name for path in tmp_path.iterdir()] == ["b.c"]


def test_a_file_that_was_edited_is_neither_replaced_nor_removed(tmp_path):
    write_directory(tmp_path, {"a.c": "1"}, owner="a")
    (tmp_path / "a.c").write_text("edited")
    with pytest.raises(InputError, match="edited"):
        write_directory(tmp_path, {"a.c": "2"}, owner="a")
    write_directory(tmp_path, {"b.c": "2"}, owner="a")
    assert visible(tmp_path) == {"a.c": "edited", "b.c": "2"}


def test_line_ends_changed_by_git_are_no_edit(tmp_path):
    write_directory(tmp_path, {"a.c": "1\n"}, owner="a")
    (tmp_path / "a.c").write_bytes(b"1\r\n")
    write_directory(tmp_path, {"a.c": "2\n"}, owner="a")
    assert visible(tmp_path) == {"a.c": "2\n"}


def test_an_unchanged_file_is_not_touched(tmp_path):
    (path,) = write_directory(tmp_path, {"a.c": "1"}, owner="a")
    before = path.stat()
    write_directory(tmp_path, {"a.c": "1"}, owner="a")
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_a_run_that_was_cut_short_can_be_repeated(tmp_path, monkeypatch):
    write_directory(tmp_path, {"a.c": "1", "b.c": "1"}, owner="a")

    def interrupted(path, content, **options):
        if path.name == "b.c":
            raise KeyboardInterrupt
        write_file(path, content, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "write_file", interrupted)
        write_directory(tmp_path, {"a.c": "2", "b.c": "2"}, owner="a")
    write_directory(tmp_path, {"a.c": "3", "b.c": "3"}, owner="a")
    assert visible(tmp_path) == {"a.c": "3", "b.c": "3"}


@pytest.mark.parametrize("target", ["file/inside", "folder"])
def test_a_path_that_cannot_be_written_is_bad_input_and_leaves_nothing(tmp_path, target):
    (tmp_path / "file").write_text("kept")
    (tmp_path / "folder").mkdir()
    with pytest.raises(InputError, match="cannot write"):
        write_file(tmp_path / target, "new")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "folder"]


def test_two_runs_that_race_into_one_folder_leave_all_the_files_of_one(tmp_path, monkeypatch):
    first_is_halfway, second_is_done = threading.Event(), threading.Event()

    def pausing(path, content, **options):
        if (path.name, content) == ("b.c", b"first"):
            first_is_halfway.set()
            second_is_done.wait(0.3)
        write_file(path, content, **options)

    monkeypatch.setattr(files, "write_file", pausing)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(write_directory, tmp_path, {"a.c": "first", "b.c": "first"}, owner="a")
        assert first_is_halfway.wait(30)
        write_directory(tmp_path, {"a.c": "second", "b.c": "second"}, owner="a")
        second_is_done.set()
        first.result()
    assert visible(tmp_path) == {"a.c": "second", "b.c": "second"}
    assert len(list(tmp_path.iterdir())) == 3


def test_a_program_is_made_executable_even_if_its_bytes_were_there_already(tmp_path):
    outputs = {"a.elf": b"1", "a.map": b"2"}
    write_directory(tmp_path, outputs, owner="a")
    paths = write_directory(tmp_path, outputs, owner="a", executables=["a.elf"])
    assert [os.access(path, os.X_OK) for path in paths] == [True, False]
