import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tinykiln.conversion.samples import Preprocessing, Record, fixed_point
from tinykiln.errors import InputError
from tinykiln.model.graph import Graph, Tensor

EVERY_INT16 = np.arange(-(2**15), 2**15)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.floats(-22, 16), st.sampled_from([-1, 0, 1]), st.floats(-5e4, 5e4), st.integers(-128, 127)
)
def test_the_integer_steps_round_as_real_arithmetic_does_and_fit_32_bits(
    exponent, sign, centre, zero_point
):
    gain = sign * 2**exponent
    fixed = fixed_point(Preprocessing((gain,), (-gain * centre,)), 1.0, zero_point)
    exact = np.clip((EVERY_INT16 - centre) * gain + zero_point, -128, 127)
    assert abs(fixed(EVERY_INT16).ravel() - exact).max() <= 0.51
    product = (fixed.high - fixed.low) * fixed.multiplier
    assert max(abs(product), abs(fixed.bias), abs(product + fixed.bias)) < 2**31


def test_two_steps_make_one():
    first, second = Preprocessing((0.5,), (3.0,)), Preprocessing((1.0, 2.0, 4.0), (-1.0,))
    raw = np.arange(12).reshape(4, 3)
    np.testing.assert_allclose(first.then(second)(raw), second(first(raw)))


@pytest.mark.parametrize(
    "text",
    [
        b"\xff",
        b'{"preprocessing": {"other": {}}}',
        b'{"preprocessing": {"x": {"scale": []}}}',
        b'{"preprocessing": {"x": {"scale": [1, 2, 3]}}}',
        b'{"preprocessing": {"x": {"offset": [1e300]}}}',
    ],
)
def test_a_damaged_record_is_refused(text):
    inputs = {"x": Tensor("x", (1, 4), np.dtype(np.int8))}
    with pytest.raises(InputError, match="metadata is corrupt"):
        Record.of(Graph((), inputs, inputs, b"", {Record.KEY: text}))
