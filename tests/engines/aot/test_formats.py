"""Each format gives back every weight, and the smallest one that suits a layer is chosen."""

import numpy as np
import pytest

from tests.support import packed_graphs as kinds
from tinykiln.engines.aot.kernels.formats import Blocks, Codebook, Nibbles

SHAPE = (64, 256)


def int8(draw, *arguments, shape=SHAPE):
    return draw(np.random.default_rng(0), shape, *arguments).astype(np.int8)


def share_of_plain(weights):
    blocks = Blocks([weights])
    packed = Codebook.smallest(weights, weights.size).pack(blocks)
    return packed.total_bytes / weights.size


def unpack_fields(packed, start, lanes, length):
    """Reads one block as the format's description says, a bit at a time."""
    fields = packed.format
    bits = iter(np.unpackbits(packed.stream().data[start:]).tolist())

    def take(count):
        return sum(next(bits) << place for place in reversed(range(count)))

    block = np.zeros((lanes, length), np.uint8)
    for lane in block:
        palette = take(fields.palette_bits)
        index = 0
        while index < length:
            gap = take(fields.gap_bits)
            index += gap
            if fields.gap_bits and gap == fields.largest_gap:
                continue
            value = take(fields.value_bits)
            lane[index] = packed.palettes[palette, value] if fields.has_palettes else value
            index += 1
    return block.view(np.int8)


@pytest.mark.parametrize("seed", range(30))
def test_bit_fields_give_back_every_block_however_the_weights_are_cut(seed):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(4, 12), rng.integers(100, 200))
    draws = [
        lambda: kinds.sparse(rng, shape, rng.choice([0.5, 0.9, 0.995, 1])),
        lambda: kinds.clustered(rng, shape, rng.choice([1, 2, 3, 16, 17])),
        lambda: kinds.clustered_by_channel(rng, shape, rng.choice([2, 5])),
        lambda: kinds.sparse_and_clustered(rng, shape),
    ]
    weights = draws[seed % len(draws)]().astype(np.int8)
    codebook = Codebook.smallest(weights, weights.size)
    # Kernels add zeros, which a layer's palettes may lack.
    padded = np.pad(weights, [(0, rng.integers(2)), (0, rng.integers(2))])
    cut = rng.integers(1, shape[1])
    blocks = Blocks([padded[:3, :cut], padded[:3, cut:], padded[3:]])

    packed = codebook.pack(blocks)
    stream = packed.stream()
    assert abs(stream.data.size - packed.stream_bytes) <= len(blocks.arrays)
    for block, as_packed, start in zip(
        blocks.arrays, packed.blocks.arrays, stream.starts, strict=True
    ):
        unpacked = unpack_fields(packed, start, *as_packed.shape)
        np.testing.assert_array_equal(unpacked.ravel(), block.ravel())


def test_nibbles_are_in_the_order_that_words_unpack_them_and_each_block_starts_a_word():
    first = np.arange(-8, 2, dtype=np.int8).reshape(1, -1)
    stream = Nibbles(span=4).pack(Blocks([first, np.full((1, 8), 7, np.int8)])).stream()
    assert stream.data.tobytes().hex() == "40516273" + "88898888" + "ffffffff"
    assert stream.starts.tolist() == [0, 8]


@pytest.mark.parametrize(("clusters", "bits"), [(2, 1), (4, 2), (8, 3), (16, 4), (17, 5), (64, 6)])
def test_clustered_weights_take_the_bits_of_an_index(clusters, bits):
    assert share_of_plain(int8(kinds.clustered, clusters)) == pytest.approx(bits / 8, abs=0.005)


def test_channels_that_were_scaled_apart_share_a_few_palettes():
    weights = int8(kinds.clustered_then_scaled)
    assert len(np.unique(weights)) > 32
    assert share_of_plain(weights) < 0.52


def test_channels_that_were_clustered_apart_get_a_palette_each():
    weights = int8(kinds.clustered_by_channel, 4, shape=(300, 256))
    packed = Codebook.smallest(weights, weights.size).pack(Blocks([weights]))
    assert packed.format.palette_bits == 9
    np.testing.assert_array_equal(unpack_fields(packed, 0, *weights.shape), weights)


@pytest.mark.parametrize("zero_share", [0.5, 0.75, 0.9, 0.97])
def test_sparse_weights_take_little_more_than_their_entropy(zero_share):
    kept = 1 - zero_share
    entropy_bits = 8 * kept - kept * np.log2(kept) - zero_share * np.log2(zero_share)
    assert share_of_plain(int8(kinds.sparse, zero_share)) < 1.1 * entropy_bits / 8


@pytest.mark.parametrize("shape", [(64, 256), (512, 9), (128, 48), (2, 5000)])
def test_ordinary_weights_have_no_codebook(shape):
    weights = np.random.default_rng(0).normal(0, 40, shape).clip(-127, 127).astype(np.int8)
    assert Codebook.smallest(weights, 0.85 * weights.size) is None
