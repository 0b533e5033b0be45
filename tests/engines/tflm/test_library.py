import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import tflite

from tests.support.builder import Builder, random_inputs
from tests.support.firmware import small_cnn
from tests.support.oracle import OracleError, assert_reference_is_exact, oracle
from tests.support.random_graphs import STEPS, random_model
from tests.support.signal_models import SignalBuilder
from tinykiln.cpus import AVR, CORTEX_M4, GENERIC
from tinykiln.engines import compile_graph, compile_tflm
from tinykiln.errors import InputError
from tinykiln.model import operators
from tinykiln.model.graph import constant, parse


def library_of(model, core=CORTEX_M4, **options):
    return compile_tflm(parse(model), core, **options)


def registered(model):
    return re.findall(r"resolver\.Add(\w+\(.*\))\);", library_of(model).files["model_resolver.h"])


@pytest.mark.parametrize("step", sorted(STEPS))
def test_the_array_gives_every_tensor_as_the_whole_file_does(step):
    graph = parse(random_model(1, length=2, size=6, channels=4, steps=[step]))
    library = compile_tflm(graph, GENERIC)
    stripped = replace(graph, source=library.array)
    assert library.rough_cycles > 0
    assert_reference_is_exact(stripped, random_inputs(graph))


def test_signal_operators_are_traced_but_for_the_bins_that_energy_leaves_undefined():
    b = SignalBuilder(0)
    bins = b.input((16,), np.int16)
    energies = b.op("Energy", [bins], ((8,), np.uint32), start_index=2, end_index=6)
    signed = b.op("CAST", [energies], ((8,), np.int32))
    b.op("SLICE", [signed, constant([2], np.int32), constant([4], np.int32)], ((4,), np.int32))
    library = compile_tflm(b.build().graph, CORTEX_M4)
    assert [step.tensor is not None for step in library.steps] == [False, False, True]
    assert 'FindOp("SignalEnergy")' in library.files["model.cpp"]
    assert "AddEnergy()" in library.files["model_resolver.h"]


def test_the_array_has_no_names_and_aligned_constants():
    array = library_of(small_cnn()).array
    assert b"middle" in small_cnn() and b"middle" not in array
    operators.check(parse(array))
    model, start = tflite.Model.GetRootAs(array), np.frombuffer(array, np.uint8).ctypes.data
    constants = [model.Buffers(index).DataAsNumpy() for index in range(1, model.BuffersLength())]
    assert {(constant.ctypes.data - start) % 16 for constant in constants} == {0}


def test_the_c_array_is_those_bytes_aligned_under_its_own_name(tmp_path):
    library = library_of(small_cnn(), name="kws")
    for name, text in library.files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "main.c").write_text("""#include <stdio.h>
        #include "kws.h"
        #include "kws_data.h"
        const char before = 1;
        int main(void) {
            fwrite(kws_data, 1, kws_data_len, stdout);
            return (int)((uintptr_t)kws_data % 16);
        }""")
    flags = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror"]
    subprocess.run(["gcc", *flags, "main.c", "kws_data.c"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"]) == library.array


def test_the_resolver_has_exactly_the_models_operators():
    assert registered(small_cnn()) == [
        "Conv2D(tflite::Register_CONV_2D_INT8())",
        "FullyConnected(tflite::Register_FULLY_CONNECTED_INT8())",
        "Reshape()",
        "Softmax(tflite::Register_SOFTMAX_INT8())",
    ]


def test_one_operator_of_another_type_rules_out_the_int8_registration():
    b = Builder(0)
    x = b.input((1, 8))
    assert registered(b.build(b.softmax(x), b.softmax(x, dtype=np.int16))) == ["Softmax()"]


def test_the_resolver_has_the_operators_that_set_up_variables():
    models = (random_model(seed, length=1, steps=["streaming"]) for seed in range(20))
    expected = {"CallOnce()", "VarHandle()", "ReadVariable()", "AssignVariable()"}
    assert any(expected <= set(registered(model)) for model in models)


def test_a_host_waits_longer_for_the_interpreter_than_for_compiled_code():
    graph = parse(small_cnn())
    compiled = compile_graph(graph, CORTEX_M4)
    assert compile_tflm(graph, CORTEX_M4).rough_cycles > 5 * compiled.rough_cycles > 0


def test_an_avr_is_told_why_not():
    with pytest.raises(InputError, match="cannot run on an AVR") as refusal:
        library_of(small_cnn(), AVR)
    assert "32-bit" in refusal.value.evidence[0] and "aot" in refusal.value.hint


def test_what_only_the_compiled_engine_runs_is_refused():
    b = Builder(0)
    with pytest.raises(InputError, match="TFLite Micro cannot run") as refusal:
        library_of(b.build(b.concatenate([b.input((1, 4))] * 11)))
    assert "up to 10 inputs" in refusal.value.evidence[0]


def test_a_softmax_on_which_tflite_micro_can_abort_is_refused():
    b = Builder(0)
    graph = parse(b.build(b.softmax(b.input((1, 512)))))
    with pytest.raises(OracleError):
        oracle(graph, [[np.zeros(512, np.int8)]])
    with pytest.raises(InputError, match=r"SOFTMAX of 512 classes aborts.*\nhint: .*aot"):
        compile_tflm(graph, CORTEX_M4)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((1, 511), np.int8), ((600, 4), np.int8), ((1, 8191), np.int16)]
)
def test_the_largest_softmax_that_is_exported_runs_on_equal_inputs(shape, dtype):
    b = Builder(0)
    graph = parse(b.build(b.softmax(b.input(shape), dtype=dtype)))
    exported = replace(graph, source=compile_tflm(graph, CORTEX_M4).array)
    assert_reference_is_exact(exported, [[np.zeros(shape, np.int8)]])


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_a_model_that_cmsis_nn_gets_wrong_finds_it_in_the_program(tmp_path, compiler):
    b = Builder(0)
    library = library_of(b.build(b.pad(b.input((2, 2, 2, 2, 2)), [(1, 0)] * 5)))
    resolver = re.sub("#include.*", "", library.files["model_resolver.h"])
    (tmp_path / "pad.cpp").write_text('extern "C" void arm_pad_s8() {}')
    (tmp_path / "main.cpp").write_text(f"""enum TfLiteStatus {{ kTfLiteOk, kTfLiteError }};
        #define TF_LITE_ENSURE_STATUS(call)
        namespace tflite {{ template <int> struct MicroMutableOpResolver {{}}; }}
        {resolver}
        int main() {{ model_resolver resolver; return model_add_operators(resolver); }}""")
    for status, units in enumerate([["main.cpp"], ["main.cpp", "pad.cpp"]]):
        subprocess.run([compiler, "-O2", *units], cwd=tmp_path, check=True)
        assert subprocess.call([tmp_path / "a.out"]) == status


def test_a_layer_that_cmsis_nn_gets_wrong_does_not_compile_with_it(caplog):
    b = Builder(0)
    library = library_of(b.build(b.pad(b.input((2, 2, 2, 2, 2)), [(1, 0)] * 5)))
    assert re.search(r"#ifdef CMSIS_NN\n.*PAD.*\n#error", library.files["model_resolver.h"])
    assert "CMSIS-NN" in caplog.text
    assert "#error" not in library_of(small_cnn()).files["model_resolver.h"]
