import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.firmware import fake_program
from tinykiln.errors import ToolError
from tinykiln.linking.recipe import Recipe
from tinykiln.tools import catalog
from tinykiln.tools.tool import run


def copier(folder, then=""):
    script = f'[ "$1" = --version ] && exit; echo >> "{folder}/runs"; cp in out; {then}'
    return fake_program(folder, "copier", script)


def runs(folder):
    return len((folder / "runs").read_text())


def recipe(tool, text):
    return Recipe("a copy", {"in": text}, [[[tool]]], ["out"])


def printed_by(source, *flags):
    """Builds a C program through the cache, and runs it."""
    build = [catalog.HOST_GCC.require(), "main.c", *flags, "-Wl,-Map=a.map"]
    sources = {"main.c": f"int printf(const char *, ...);\n{source}"}
    program = Recipe("a program", sources, [[build]], ["a.out"]).make() / "a.out"
    return run([program], failure="it does not run")


def rewrite_keeping_its_time(path, content):
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_build_is_repeated_only_for_new_sources_or_a_new_tool(tmp_path):
    tool = copier(tmp_path)
    for text, expected_runs in [("a", 1), ("a", 1), ("b", 2), ("a", 2)]:
        assert (recipe(tool, text).make() / "out").read_text() == text
        assert runs(tmp_path) == expected_runs
    # It gives the same version as before.
    tool = copier(tmp_path, then="printf ! >> out")
    assert (recipe(tool, "a").make() / "out").read_text() == "a!"


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:3]),
        lambda path: rewrite_keeping_its_time(path, path.read_bytes().swapcase()),
        lambda path: path.chmod(0o644),
        lambda path: path.unlink(),
    ],
    ids=["cut short", "changed", "not executable", "removed"],
)
def test_damage_to_any_file_of_the_cache_is_repaired(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("TINYKILN_CACHE", str(tmp_path / "cache"))
    job = recipe(copier(tmp_path, then="chmod +x out"), "the whole output")
    job.make()
    stored = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert len(stored) == 2
    for path in stored:
        damage(path)
        output = job.make() / "out"
        assert output.read_text() == "the whole output"
        assert os.access(output, os.X_OK)


def test_a_build_follows_the_headers_that_the_environment_gives_it(tmp_path, monkeypatch):
    source = '#include <value.h>\nint main(void) { printf("%d", VALUE); }'
    near, far = tmp_path / "near", tmp_path / "a #1 $folder"
    near.mkdir()
    far.mkdir()
    (far / "value.h").write_text("#define VALUE 1")
    monkeypatch.setenv("CPATH", f"{near}{os.pathsep}{far}")
    assert printed_by(source) == "1"
    rewrite_keeping_its_time(far / "value.h", b"#define VALUE 2")
    assert printed_by(source) == "2"
    (near / "value.h").write_text("#define VALUE 3")
    assert printed_by(source) == "3"
    monkeypatch.setenv("CPATH", str(far))
    assert printed_by(source) == "2"


def test_a_build_follows_the_libraries_that_it_links(tmp_path):
    source = 'extern int value;\nint main(void) { printf("%d", value); }'
    for value in "12":
        compiler = [catalog.HOST_GCC.require(), "-xc", "-", "-c", "-o", "value.o"]
        run(compiler, stdin=f"int value = {value};", cwd=tmp_path, failure="no object")
        run(["ar", "rcs", "libvalue.a", "value.o"], cwd=tmp_path, failure="no library")
        assert printed_by(source, f"-L{tmp_path}", "-lvalue") == value


def test_a_build_follows_the_programs_that_the_compiler_runs(tmp_path, monkeypatch):
    source = 'extern char value[];\nint main(void) { printf("%zu", (unsigned long)value); }'
    linker = run(["sh", "-c", "command -v ld"], failure="no linker").strip()
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    for value in "12":
        fake_program(tmp_path, "ld", f'exec {linker} --defsym=value={value} "$@"')
        assert printed_by(source, "-fno-pie", "-no-pie") == value


def test_a_build_whose_tool_changed_while_it_ran_is_not_kept(tmp_path):
    job = recipe(copier(tmp_path, then='sleep 0.05; touch "$0"'), "a")
    job.make()
    job.make()
    assert runs(tmp_path) == 2


def test_builds_that_race_all_get_whole_outputs(tmp_path):
    job = recipe(copier(tmp_path), "x" * 100_000)
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(lambda _: (job.make() / "out").read_text(), range(8)))
    assert outputs == ["x" * 100_000] * 8


def test_a_failure_shows_what_the_tool_said(tmp_path):
    tool = fake_program(tmp_path, "broken", '[ "$1" = --version ] && exit; echo no room; exit 1')
    with pytest.raises(ToolError, match="cannot build a copy\n  no room"):
        recipe(tool, "a").make()
