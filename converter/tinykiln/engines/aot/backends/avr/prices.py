"""The cycles that each kind of work takes on an AVR, as avr-gcc 5.4 compiles it with `-Os`.

`python -m benchmarks.small_estimates --fit` fits these to simavr's counts, on random models with
uniformly random inputs. It uses chips with and without far reads of flash, which are slower.
"""

from collections.abc import Mapping

from tinykiln.model.layers import Work

PRICES: Mapping[str, float] = {
    # A cycle that was counted in the assembly.
    "cycle": 1,
    # The schedule: a call for a whole layer or for a band, and each argument of a kernel in C.
    "whole_call": 0,
    "band_call": 0,
    "argument": 0,
    # An array of pointers to a window's rows, and each pointer in it.
    "pointer_run": 24,
    "row_pointer": 36,
    # A pass of a kernel's loop over rows, and of any other loop that has a loop inside it.
    "row": 3.9,
    "outer_pass": 2.9,
    # A copy of 1, 2 or 4 bytes, any other copy, and a copy from flash, each with its bytes.
    "move": 0,
    "moved_byte": 9.3,
    "copy": 10.6,
    "copied_byte": 7.3,
    "flash_copy": 26,
    "flash_byte": 6.2,
    "filled_byte": 6.4,
    # A call of `rescale`, what a shift to the right adds, and each bit of a 32-bit shift.
    "rescale": 128,
    "right_shift": 47,
    "shifted_bit": 8.1,
    # Im2col: a pixel, a row of its window in a loop or unrolled, and a pass that copies 4 bytes.
    "im2col_pixel": 5.3,
    "im2col_row": 24,
    "im2col_unrolled_row": 16.7,
    "append_pass": 8.5,
    # Im2col at an edge: a row of the window, a tap that is copied, and a run of padding.
    "im2col_tap_row": 11.9,
    "im2col_tap": 27,
    "im2col_fill": 64,
    # The C around a call of a dot function, with the epilogue in assembly and in C.
    "dot_call": 21,
    "batch_call": 59,
    # An epilogue in assembly: a negative sum before a ReLU, a sum of 16 bits, any other sum, and
    # what it adds to keep negative results.
    "skipped_scale": 13.9,
    "short_scale": 95,
    "long_scale": 169,
    "signed_clamp": 0,
    # An epilogue in C without its `rescale`, and what it adds to take numbers as arguments.
    "c_epilogue": 90,
    "shared_epilogue": 10,
    # Tiles: the C around a call, and a pointer to a line of the window.
    "tile_call": 36,
    "tile_line": 0,
    # A tile's result: storing it, estimating it, and handling its sign.
    "tile_result": 11.8,
    "tile_estimate": 33,
    "tile_sign": 11.1,
    # In a sequence, finding a line and checking that one of its rows adjoins the last.
    "sequence_line": 39,
    "sequence_row": 10.4,
    # Pooling: a row of outputs, a window's bounds, its loop over channels, and its reciprocal.
    "pool_row": 6.2,
    "clipped_window": 70,
    "channel_loop": 27,
    "window_reciprocal": 702,
    # An unrolled window: a pointer to a row, a tap, and a result.
    "pool_line": 4.6,
    "max_tap": 0,
    "sum_tap": 5,
    "pool_result": 7.9,
    # The same for a window that is walked by loops.
    "looped_row": 12.2,
    "looped_max_tap": 33,
    "looped_sum_tap": 31,
    "looped_result": 108,
    # The three ways to divide a sum, and a clamp.
    "reciprocal_average": 127,
    "shifted_average": 21,
    "divided_average": 250,
    "pool_clamp": 15,
    # Reducing all pixels: a call, a channel in each call, a value, and a result.
    "reduce_call": 0,
    "reduce_channel": 48,
    "reduce_max_channel": 3.5,
    "reduced_sum": 14,
    "reduced_max": 16.7,
    "reduce_result": 76,
    "reduce_max_result": 3.5,
    # Reducing along an axis: a value and a result of a sum, an extreme, and an extreme's place.
    "axis_sum": 15.7,
    "axis_sum_result": 66,
    "axis_extreme": 8.8,
    "axis_extreme_result": 0,
    "axis_place": 20,
    "axis_place_result": 10,
    # What a value adds if the axis is not the last.
    "axis_stride": 0.8,
    # A value that goes through a table.
    "lookup": 19,
    # A value of a chain, each operand that it reads, and what a nest of loops adds.
    "chain_value": 0,
    "chain_input": 0,
    "chain_constant": 9.7,
    "nested_value": 3.6,
    # Each form of stage, without any `rescale`, and what one adds if its numbers are arguments.
    "chain_lookup": 10,
    "chain_product": 134,
    "chain_linear_add": 81,
    "chain_general_add": 150,
    "chain_general_product": 149,
    "numbers_as_arguments": 3.8,
    # An output of a pairwise operator, without any `rescale`, and what a negative PReLU input adds.
    "extreme": 0,
    "squared_difference": 352,
    "divide": 648,
    "prelu": 67,
    "prelu_product": 55,
    # What such an output adds for a constant operand, and for each loop around it.
    "pair_constant": 12.5,
    "nested_pair": 10,
    # Besides its copies: a piece of a concatenation, of a strided copy, of a gather, of an
    # embedding, and a pixel whose channels are padded.
    "joined_piece": 0,
    "strided_piece": 1.9,
    "pick": 25,
    "embedding": 45,
    "padded_pixel": 17.9,
    # A value that changes its type, without any `rescale`.
    "dequantize": 215,
    "quantize_float": 553,
    "requantize": 41,
    # L2 normalization: a vector, and a value.
    "l2_vector": 3540,
    "l2_value": 318,
    # Softmax and its logarithm: a vector, a value, and one that is near the vector's largest.
    "softmax_vector": 1230,
    "log_softmax_vector": 3317,
    "softmax_value": 55,
    "softmax_exponential": 289,
    "logarithm": 190,
    # Bilinear resizing: a pixel, and a value.
    "bilinear_pixel": 312,
    "bilinear_value": 482,
    # A value of a vector that is widened to 16 bits, for a matrix product or an LSTM.
    "widened_value": 0,
    # A matrix product: a vector, a value for up to four columns, a product, and a result.
    "matmul_vector": 0,
    "matmul_pass": 31,
    "matmul_product": 27,
    "matmul_result": 43,
    # An LSTM: a unit's gates for one step, without any `rescale`, and a recurrent product.
    "lstm_unit": 3497,
    "lstm_product": 18.3,
    # An SVDF: a unit, a filter, and a tap of 8 bits or of 16.
    "svdf_unit": 82,
    "svdf_filter": 12.3,
    "svdf_tap": 86,
    "svdf_wide_tap": 108,
}


def counted(**counts: float) -> Work:
    """Work of these kinds, each of which has a price."""
    return Work(counts)


def cycles_of(work: Work) -> int:
    return round(sum(PRICES[kind] * count for kind, count in work.counts.items()))
