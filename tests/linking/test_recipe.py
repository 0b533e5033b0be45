from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.firmware import fake_program
from tinykiln.errors import ToolError
from tinykiln.linking.recipe import Recipe
from tinykiln.tools.tool import version


def copier(folder, release=1):
    version.cache_clear()
    script = f'[ "$1" = --version ] && echo {release} && exit; echo >> "{folder}/runs"; cp in out'
    return fake_program(folder, "copier", script)


def recipe(tool, text):
    return Recipe("a copy", {"in": text}, [[[tool]]], ["out"])


def test_a_build_is_repeated_only_for_new_sources_or_a_new_tool(tmp_path):
    for release, text, runs in [(1, "a", 1), (1, "a", 1), (1, "b", 2), (2, "b", 3)]:
        assert (recipe(copier(tmp_path, release), text).make() / "out").read_text() == text
        assert len((tmp_path / "runs").read_text()) == runs


def test_builds_that_race_all_get_whole_outputs(tmp_path):
    job = recipe(copier(tmp_path), "x" * 100_000)
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(lambda _: (job.make() / "out").read_text(), range(8)))
    assert outputs == ["x" * 100_000] * 8


def test_a_failure_shows_what_the_tool_said(tmp_path):
    tool = fake_program(tmp_path, "broken", '[ "$1" = --version ] && exit; echo no room; exit 1')
    with pytest.raises(ToolError, match="cannot build a copy\n  no room"):
        recipe(tool, "a").make()
