import json
import os
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support.reports import accuracy, result
from tinykiln import InputError
from tinykiln.linking import Usage
from tinykiln.reports import Change, Report, render_report, write_report
from tinykiln.reports.growth import Growth, LayerGrowth

FORMS = ("json", "junit", "markdown", "html")
MARKUP = ["<script>", "</td>", '" onload="', "]]>", "-->", "&amp;", "|", "\\", "`", "``", "\n"]
MARKUP += ["\r", "\0", "\x1b", "\ufffe", "![a](b)", "**", "{{ 7 * 7 }}", "# ", " ", "é", "a"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, *(name for name, _ in attrs)))

    def handle_data(self, data):
        self.text += data


def failing(name):
    """Over budget, with `name` wherever a user's text can be."""
    change = Change(
        {"flash": Growth(1, 5, 0)},
        (LayerGrowth(name, "added", 4, 0, 0),),
        {"compiler": f"The compiler changed from {name} to gcc."},
    )
    one = replace(result([(name, 900, 40, 7)], board=name), change=change)
    return Report(name, (one,), accuracy([name], [name + "long", "other"]))


def as_github_shows(report):
    return MarkdownIt("commonmark").enable("table").render(render_report(report, "markdown"))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(MARKUP), min_size=1, max_size=6).map("".join))
@example("a\\|b")
def test_no_name_changes_the_structure_of_any_report(name):
    plain, odd = failing("plain"), failing(name)
    assert Page(render_report(odd, "html")).tags == Page(render_report(plain, "html")).tags
    assert Page(as_github_shows(odd)).tags == Page(as_github_shows(plain)).tags
    ours, theirs = (ElementTree.fromstring(render_report(each, "junit")) for each in (odd, plain))
    assert [node.tag for node in ours.iter()] == [node.tag for node in theirs.iter()]
    assert json.loads(render_report(odd, "json"))["layers"][0]["name"] == name


def test_a_name_reads_as_it_was_written():
    name = "<b>&amp; a|b `c` *d* @e"
    report = failing(name)
    assert Page(render_report(report, "html")).text.count(name) > 5
    assert Page(as_github_shows(report)).text.count(name) > 4
    assert name in ElementTree.fromstring(render_report(report, "junit")).find(".//failure").text


def test_junit_has_a_case_for_each_limit_of_each_board():
    report = Report("m", (result(board="big"), result(board="small", flash=599)))
    big, small = ElementTree.fromstring(render_report(report, "junit"))
    assert [(suite.get("tests"), suite.get("failures")) for suite in (big, small)] == [
        ("3", "0"),
        ("3", "1"),
    ]
    failure = small.find("testcase[@name='flash']/failure")
    assert failure.get("message") == "flash is 600 bytes of 599"


@pytest.mark.parametrize("form", FORMS)
def test_every_form_shows_banks_and_allowances(form):
    one = result()
    banks, estimates = {"AXI": Usage(77, {"arena": 40})}, ("The code is an allowance.",)
    budget = replace(one.budget, banks=banks, estimates=estimates, linked=False)
    text = render_report(Report("m", (replace(one, budget=budget),)), form)
    assert all(word in text for word in ("AXI", "77", "estimated", *estimates))


def test_the_page_fetches_nothing_and_has_every_layer_of_a_large_model():
    names = [f"layer{number}x" for number in range(300)]
    layers = [(name, number, 9, 300 - number) for number, name in enumerate(names)]
    classes = [f"class{number}" for number in range(200)]
    text = render_report(Report("m", (result(layers),), accuracy(names, classes)), "html")
    page = Page(text)
    assert not {"script", "link", "img", "src", "href"} & {
        word for tag in page.tags for word in tag
    }
    assert "url(" not in text
    assert all(name in page.text for name in names)
    assert len(text) < 300_000


@pytest.mark.parametrize("form", FORMS)
def test_only_a_report_or_an_empty_file_is_replaced(tmp_path, form):
    report, path = Report("m", (result(),)), tmp_path / "report"
    path.touch()
    for _ in range(2):
        write_report(report, form, path)
    path.write_text("My notes on tinykiln check")
    with pytest.raises(InputError, match="not a report"):
        write_report(report, form, path)
    assert path.read_text() == "My notes on tinykiln check"


def test_a_link_is_written_through_and_a_pipe_or_folder_is_left_alone(tmp_path):
    report = Report("m", (result(),))
    (tmp_path / "link").symlink_to("real")
    write_report(report, "json", tmp_path / "link")
    assert json.loads((tmp_path / "real").read_text())["fits"]
    os.mkfifo(tmp_path / "pipe")
    for path in tmp_path / "pipe", tmp_path:
        with pytest.raises(InputError, match="not a report"):
            write_report(report, "json", path)
