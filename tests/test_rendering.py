import jinja2
import pytest

from tinykiln import rendering


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("TINYKILN_CACHE", str(tmp_path))
    yield tmp_path / "templates"
    rendering._environment.cache_clear()


def rendered_by_a_new_run():
    rendering._environment.cache_clear()
    return rendering.render("firmware/board_settings.h.j2", board={"name": "b"}, settings={"A": 1})


def test_a_compiled_template_that_was_changed_is_compiled_again(entries):
    expected = rendered_by_a_new_run()
    (entry,) = entries.iterdir()
    whole = entry.read_bytes()
    assert b"#define" in whole
    for damaged in (whole.replace(b"#define", b"#undef "), whole[:20], whole[:50]):
        entry.write_bytes(damaged)
        assert rendered_by_a_new_run() == expected


def test_a_template_is_compiled_once_for_each_release_of_jinja(entries, monkeypatch):
    rendered_by_a_new_run()
    with monkeypatch.context() as patch:
        patch.setattr(jinja2.Environment, "compile", lambda *_: pytest.fail("it compiled again"))
        rendered_by_a_new_run()
    monkeypatch.setattr(jinja2, "__version__", "99")
    rendered_by_a_new_run()
    assert len(list(entries.iterdir())) == 2
