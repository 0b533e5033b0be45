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
    "band_call": 35,
    "argument": 0,
    # An array of pointers to a window's rows, and each pointer in it.
    "pointer_run": 31,
    "row_pointer": 26,
    # A pass of a kernel's loop over rows, and of any other loop that has a loop inside it.
    "row": 4.5,
    "outer_pass": 1.7,
    # A copy of 1, 2 or 4 bytes, any other copy, and a copy from flash, each with its bytes.
    "move": 2,
    "moved_byte": 4,
    "copy": 3.2,
    "copied_byte": 7.5,
    "flash_copy": 26,
    "flash_byte": 8.8,
    "filled_byte": 6.8,
    # A call of `rescale`, what a shift to the right adds, and each bit of a 32-bit shift.
    "rescale": 134,
    "right_shift": 45,
    "shifted_bit": 8.1,
    # Im2col: a pixel, and a row of its window in a loop or unrolled.
    "im2col_pixel": 2.7,
    "im2col_row": 33,
    "im2col_unrolled_row": 10.7,
    # Im2col at an edge: a row of the window, a tap that is copied, and a run of padding.
    "im2col_tap_row": 11.5,
    "im2col_tap": 30,
    "im2col_fill": 60,
    # The C around a call of a dot function, with the epilogue in assembly and in C.
    "dot_call": 18.6,
    "batch_call": 90,
    # An epilogue in assembly: a negative sum before a ReLU, a sum of 16 bits, any other sum, and
    # what it adds to keep negative results.
    "skipped_scale": 6.4,
    "short_scale": 99,
    "long_scale": 156,
    "signed_clamp": 1.5,
    # An epilogue in C without its `rescale`, and what it adds to take numbers as arguments.
    "c_epilogue": 190,
    "shared_epilogue": 18.1,
    # Tiles: the C around a call, and a pointer to a line of the window.
    "tile_call": 14.9,
    "tile_line": 1.2,
    # A tile's result: storing it, estimating it, and handling its sign.
    "tile_result": 7.9,
    "tile_estimate": 41,
    "tile_sign": 7.2,
    # In a sequence, finding a line and checking that one of its rows adjoins the last.
    "sequence_line": 53,
    "sequence_row": 14.6,
    # Pooling: a row of outputs, a window's bounds, its loop over channels, and its reciprocal.
    "pool_row": 12.6,
    "clipped_window": 103,
    "channel_loop": 12.7,
    "window_reciprocal": 584,
    # An unrolled window: a pointer to a row, a tap, and a result.
    "pool_line": 9.3,
    "max_tap": 5.9,
    "sum_tap": 10.7,
    "pool_result": 6.9,
    # The same for a window that is walked by loops.
    "looped_row": 22,
    "looped_max_tap": 22,
    "looped_sum_tap": 24,
    "looped_result": 29,
    # The three ways to divide a sum, and a clamp.
    "reciprocal_average": 119,
    "shifted_average": 1.7,
    "divided_average": 250,
    "pool_clamp": 17.9,
    # Reducing all pixels: a call, a channel in each call, a value, and a result.
    "reduce_call": 13.9,
    "reduce_channel": 43,
    "reduce_max_channel": 5.4,
    "reduced_sum": 9.2,
    "reduced_max": 9.4,
    "reduce_result": 69,
    "reduce_max_result": 5.3,
    # What a value adds if there are several channels.
    "reduced_stride": 5.1,
    # Reducing along an axis: a value and a result of a sum, an extreme, and an extreme's place.
    "axis_sum": 14.2,
    "axis_sum_result": 65,
    "axis_extreme": 9.4,
    "axis_extreme_result": 1.4,
    "axis_place": 9.1,
    "axis_place_result": 22,
    # What a value adds if the axis is not the last.
    "axis_stride": 1,
    # A value that beats all before it.
    "axis_record": 5,
    # A value that goes through a table, and what such a layer takes to start.
    "lookup": 15.8,
    "lookup_layer": 103,
    # A value of a chain, each operand that it reads, and what a nest of loops adds.
    "chain_value": 0,
    "chain_input": 0,
    "chain_constant": 10.9,
    "nested_value": 4,
    # Each form of stage, without any `rescale`, and what one adds if its numbers are arguments.
    "chain_lookup": 14.9,
    "chain_product": 136,
    "chain_linear_add": 83,
    "chain_general_add": 400,
    "chain_general_product": 142,
    "numbers_as_arguments": 0.2,
    # An output of a pairwise operator, without any `rescale`, and what a negative PReLU input adds.
    "extreme": 8.3,
    "squared_difference": 356,
    "divide": 651,
    "prelu": 78,
    "prelu_product": 60,
    # What a maximum or a minimum adds if its operands are different tensors.
    "second_operand": 7.7,
    # The loops around those: a row, a pass of an outer loop, and what a constant operand adds.
    "pair_row": 14.2,
    "pair_pass": 4.4,
    "pair_constant": 4,
    # Besides its copies: a piece of a concatenation, of a gather and of an embedding, and a
    # pixel whose channels are padded.
    "joined_piece": 7.8,
    "pick": 21.8,
    "embedding": 40,
    "padded_pixel": 20,
    # Each part of a piece, what one adds whose pointer has no register, and a gather's loop.
    "spilled_part": 9.6,
    "joined_part": 3,
    "pick_loop": 9.8,
    # A strided copy: a row, a pass of an outer loop, and one of the innermost.
    "strided_row": 13.1,
    "strided_pass": 3.9,
    "strided_piece": 6.3,
    # A value that changes its type, without any `rescale`.
    "dequantize": 212,
    "quantize_float": 523,
    "requantize": 32,
    "scaled_count": 420,
    "scaled_float": 560,
    # L2 normalization: a vector, and a value.
    "l2_vector": 3512,
    "l2_value": 313,
    # Softmax and its logarithm: a vector, a value, and one that is near the vector's largest.
    "softmax_vector": 1218,
    "log_softmax_vector": 3253,
    "softmax_value": 64,
    "softmax_exponential": 270,
    "logarithm": 170,
    # Bilinear resizing: a pixel, and a value.
    "bilinear_pixel": 241,
    "bilinear_value": 527,
    # A value of a vector that is widened to 16 bits, for a matrix product or an LSTM.
    "widened_value": 18.9,
    # A matrix product: a vector, a value for up to four columns, a product, and a result.
    "matmul_vector": 25,
    "matmul_pass": 25,
    "matmul_product": 25,
    "matmul_result": 29,
    # An LSTM: a unit's gates for one step, without any `rescale`, and a recurrent product.
    "lstm_unit": 2230,
    "lstm_product": 43,
    # An SVDF: a unit, a filter, and a tap of 8 bits or of 16.
    "svdf_unit": 65,
    "svdf_filter": 10.2,
    "svdf_tap": 86,
    "svdf_wide_tap": 87,
    # The routines of front ends, by the names in their own `Work`.
    "dense_int16: output": 300,
    "dense_int16: product": 76,
    "integers: division": 628,
    "integers: step": 4.4,
    "integers: value": 0,
    "signal_energy: bin": 72.1,
    "signal_fft: point": 420,
    "signal_fft: point of a later pass": 310,
    "signal_filter_bank: band": 523,
    "signal_filter_bank: bin": 212,
    "signal_gain: band": 1046,
    "signal_headroom: sample": 36.8,
    "signal_log: band": 815,
    "signal_root: band": 3375,
    "signal_subtraction: band": 702,
    "signal_window: sample": 138,
    # A shift takes longer for each bit. These are raised by hand from what loud noise takes.
    "signal_scale: fused sample": 45,
    "signal_scale: sample": 60,
}


def counted(**counts: float) -> Work:
    """Work of these kinds, each of which has a price."""
    return Work(counts)


def cycles_of(work: Work) -> int:
    return round(sum(PRICES[kind] * count for kind, count in work.counts.items()))
