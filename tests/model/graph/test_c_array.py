"""A model's bytes as C source, in the forms that projects keep."""

import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from tests.support.builder import Builder
from tests.support.commands import run
from tinykiln.errors import InputError
from tinykiln.model.graph import c_array, limits, read

pytestmark = pytest.mark.filterwarnings("error")


def model(seed):
    b = Builder(seed)
    content = b.build(b.dense(b.input((1, 8)), 8))
    return content + bytes(-len(content) % 4)


MODEL = model(0)


def listed(values, form="0x{:02x}", separator=", ", line_end=",\n  "):
    numbers = [form.format(value) for value in values]
    return line_end.join(separator.join(numbers[at : at + 12]) for at in range(0, len(numbers), 12))


def xxd(content=MODEL, name="model_tflite", length=None):
    array = f"unsigned char {name}[] = {{\n  {listed(content)}\n}};\n"
    return f"{array}unsigned int {name}_len = {length or len(content)};\n"


ESCAPED = listed(MODEL, "\\x{:02x}", "", '"\n  "')
FORMS = {
    "xxd": xxd(),
    "attributes": '#include "model.h" // it\'s "big\n'
    f"alignas(8) const uint8_t g[{len(MODEL)}] PROGMEM __attribute__((aligned(4))) =\n"
    f"{{ {listed(MODEL, '0X{:X}u')}, }};",
    "namespace": f'extern "C" {{ namespace a {{ const char m[]{{{listed(MODEL, "{}")}}}; }} }}',
    "signed": f"int8_t m[] = {{{listed(np.frombuffer(MODEL, np.int8), '{}')}}};",
    "octal": f"char m[] = {{{listed(MODEL, '0{:o}')}}};",
    "words": f"uint32_t m[] = {{{listed(np.frombuffer(MODEL, '<u4'), '0x{:08x}UL')}}};",
    "comments": f"char m[] = {{ /* {{ é */ {listed(MODEL, line_end=', // 1, 2 };' + chr(10))} }};",
    "macro": "#define MODEL {\\\n" + listed(MODEL, line_end=", \\\n") + "}",
    "include": f"  {listed(MODEL)}\n",
    "string": f'const char m[] =\n  "{ESCAPED}";',
    "other arrays": f'char *l[] = {{"a//", "{{"}}; float f[] = {{{"0.5f, " * 20}}};\n'
    f"{xxd(bytes(200), 'image')}{xxd()}{xxd(name='copy')}",
    "old model commented out": f"/*\n{xxd(model(1))}*/\n{xxd()}",
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    c_array.model_in.cache_clear()


def source_of(text, name="model.h"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read(name).source


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_array_gives_the_models_bytes(form, caplog):
    assert source_of(FORMS[form]) == MODEL
    assert not caplog.messages


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_encodings_line_ends_and_the_files_name_do_not_matter(encoding, line_end):
    text = FORMS["comments"].replace("\n", line_end)
    assert source_of(text.encode(encoding), "model.txt") == MODEL


def test_an_array_is_read_in_parts_without_losing_a_number(monkeypatch):
    monkeypatch.setattr(c_array, "_CHUNK", 1)
    assert source_of(FORMS["attributes"]) == MODEL


def test_a_stale_length_gets_one_warning_and_the_array_is_used():
    Path("model.cc").write_text(xxd(length=2640))
    result = run("convert model.cc -o m.tflite")
    assert Path("m.tflite").read_bytes() == MODEL
    assert result.stderr.count("stated length is 2,640") == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (xxd()[:900], "array on line 1 has no end"),
        (xxd(MODEL[:-40], length=len(MODEL)), "truncated or corrupt"),
        (xxd(MODEL[:200] + MODEL[212:], length=len(MODEL)), "truncated or corrupt"),
        (xxd(MODEL[:30]).replace("\n}", ",\n 0x1ff}"), "line 5 has '0x1ff'"),
        (xxd(MODEL[:30]).replace("\n}", ", ... , 0}"), r"line 4 has '\.\.\.'"),
        (xxd(name="a") + xxd(model(1), "b"), r"several models\n  line 1: a has .*\n.* b has"),
        ("extern const unsigned char g_model[];", "only declares"),
        ("", "is empty"),
    ],
    ids=["cut", "short", "line lost", "too large", "elided", "two models", "header", "empty"],
)
def test_source_that_is_damaged_or_ambiguous_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        source_of(text)


def test_convert_never_writes_over_source_that_holds_the_same_model():
    Path("model.h").write_text(xxd())
    run("convert model.h -o model.h", 2)
    assert Path("model.h").read_text() == xxd()


def test_source_past_the_limit_on_size_is_refused_unread():
    with Path("model.h").open("wb") as file:
        file.truncate(limits.FILE_BYTES.most + 1)
    with pytest.raises(InputError, match="too large"):
        read("model.h")


@pytest.mark.parametrize(
    "piece", ["{", "{1", "/*", '"', '="', '\\"', "a", "= ", "{ ", "0,", '"\\\r']
)
def test_time_does_not_grow_with_the_square_of_any_repeated_text(piece):
    started = time.process_time()
    assert c_array.model_in(piece.encode() * 200_000) is None
    assert time.process_time() - started < 2


@pytest.mark.parametrize("form", FORMS)
def test_damaged_source_is_read_or_refused(form):
    rng = np.random.default_rng(0)
    for _ in range(20):
        text = bytearray(FORMS[form].encode())
        for place in rng.integers(len(text), size=2):
            text[place : place + rng.integers(3)] = bytes([rng.choice(list(b'{}",;/*\\x9-\n\xff'))])
        with suppress(InputError):
            assert source_of(bytes(text))[4:8] == b"TFL3"
