"""Against Debian's AVR core, with Arduino's own builder, and run in simavr."""

import numpy as np

import tinykiln
from tests.support.firmware import small_cnn
from tests.support.projects import behind_a_port, export, first_lines, run, simavr, write
from tinykiln.model.graph import parse
from tinykiln.model.reference import Reference


def build_example(folder, model=small_cnn, **options):
    library = folder / "libraries/digits"
    export(model(), library, format="arduino", name="digits", **options)
    (folder / "build").mkdir()
    log = run(
        *("arduino-builder", "-fqbn", "arduino:avr:uno", "-warnings", "all"),
        *("-hardware", "/usr/share/arduino/hardware", "-hardware", "/usr/share/arduino-builder"),
        *("-tools", "/usr/bin", "-libraries", library.parent, "-build-path", folder / "build"),
        # Debian's core uses a macro that its own avr-gcc does not define for C++.
        *("-prefs", "compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__"),
        library / "examples/digits_demo/digits_demo.ino",
    )
    ours = [line for line in log.splitlines() if "warning" in line.lower() and "digits" in line]
    assert not ours
    return simavr(folder / "build/digits_demo.ino.elf")


def test_the_example_sketch_passes_its_self_test_and_prints_exact_outputs(tmp_path):
    verdict, printed = first_lines(build_example(tmp_path, cpu="avr"), 2)
    graph = parse(small_cnn())
    (source,), (result,) = graph.inputs.values(), graph.outputs.values()
    expected = Reference(graph).run([np.full(source.shape, source.zero_point, np.int8)])[result]
    assert verdict == "self-test passed"
    assert list(map(int, printed.split())) == expected.ravel().tolist()


def test_the_sketch_of_a_model_with_a_window_pushes_its_readings(tmp_path):
    def with_window():
        write(tmp_path, {"net.tflite": small_cnn()})
        options = tinykiln.ConvertOptions(stride=3)
        return tinykiln.load_model(tmp_path / "net.tflite", options=options)

    verdict, printed = first_lines(build_example(tmp_path, with_window, cpu="avr"), 2)
    assert verdict == "self-test passed"
    assert len(printed.split()) == 5
    assert "digits_push(" in next(tmp_path.rglob("digits_demo.ino")).read_text()


def test_the_sketch_with_a_runner_validates_through_arduinos_serial_port(tmp_path):
    command = build_example(tmp_path, board="atmega328p", with_runner=True)
    write(tmp_path, {"net.tflite": small_cnn()})
    options = tinykiln.BuildOptions(name="digits")
    with behind_a_port(*command) as port:
        result = tinykiln.validate(
            tmp_path / "net.tflite", "atmega328p", port=port, samples=2, options=options
        )
    assert result.passed
    assert result.validation.layers >= 3
