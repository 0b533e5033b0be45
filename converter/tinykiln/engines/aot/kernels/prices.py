"""The cycles of each thing that a kernel other than a filter counts in its `Work`.

They are for GCC 12 at -O2 and memory that never waits. The stalls of flash come on top, from the
chip's `MemoryPrices`. `python -m benchmarks.calibrate` fits them to the modelled chips again.
"""

from typing import NamedTuple

from tinykiln.cpus import Cpu, MemoryPrices
from tinykiln.engines.aot.kernels.m0_prices import M0_PRICES
from tinykiln.model.layers import Scan, TableReads, Work

#: Like layers share a table, so an earlier one may have left it in the cache.
_COLD_TABLE_CHANCE = 0.5


class Price(NamedTuple):
    m4: float
    m7: float

    def on(self, cpu: Cpu) -> float:
        """Other CPUs are taken to keep their usual pace, relative to a Cortex-M4."""
        return self.m7 if cpu.price_column == "m7" else self.m4 * cpu.c_pace


PRICES: dict[str, Price] = {
    "average pool: byte": Price(6.86, 6.26),
    "average pool: byte, looped tap": Price(7.56, 5.29),
    "average pool: byte, unrolled tap": Price(2.57, 1.66),
    "average pool: word": Price(29.2, 21),
    "average pool: word, looped tap": Price(5.67, 3.06),
    "average pool: word, unrolled tap": Price(5.67, 3.71),
    "axis extreme: result": Price(0.64, 0),
    "axis extreme: value": Price(7.4, 6.42),
    "axis place: result": Price(2.23, 1.82),
    "axis place: value": Price(9.39, 4.61),
    "axis sum: result": Price(15.7, 13.7),
    "axis sum: value": Price(4.49, 2.94),
    "chain: channel of a block": Price(21.9, 9.8),
    "chain: inner loop": Price(6.91, 6.55),
    "chain: linear_add": Price(4.63, 2.39),
    "chain: linear_add, prepared": Price(3.11, 2.47),
    "chain: load": Price(2.34, 1.71),
    "chain: lookup": Price(3.13, 2.16),
    "chain: narrow clamp": Price(6.82, 5.96),
    "chain: numbers as arguments": Price(1.58, 1.14),
    "chain: product": Price(8.51, 5.49),
    "chain: product, prepared": Price(5.67, 3.81),
    "chain: value alone": Price(1.08, 3.99),
    "concatenate: piece": Price(1.39, 1.12),
    "copied byte": Price(0, 0),
    "copy of several bytes": Price(0, 0),
    "dense_int16: output": Price(81.9, 21.3),
    "dense_int16: product": Price(4.82, 4.13),
    "dequantize: value": Price(10.7, 11.2),
    "divide: value": Price(50.7, 39.8),
    "embed: row": Price(6.31, 13),
    "extreme: value": Price(10.8, 7.72),
    "integers: division": Price(2.08, 2.35),
    "integers: step": Price(1.46, 1.87),
    "integers: value": Price(4.51, 1.06),
    "kernel: call": Price(6.53, 0),
    "kernel: row": Price(2.99, 2.31),
    "l2_normalize: value": Price(37.7, 26.6),
    "l2_normalize: vector": Price(218.1, 151.5),
    "log_softmax: value": Price(68.5, 48.2),
    "log_softmax: vector": Price(130.9, 105.8),
    "long copy": Price(18.8, 0.88),
    "long copy: block": Price(27.5, 17.6),
    "long copy: byte": Price(5.76, 4.02),
    "long copy: word": Price(5.53, 3.99),
    "lookup: value": Price(5.28, 3.94),
    "lstm: recurrent unit": Price(33.9, 16.6),
    "lstm: step": Price(0, 14.6),
    "lstm: unit": Price(192.9, 165.4),
    "matmul: output": Price(7.35, 5.51),
    "matmul: single of vector": Price(5.37, 10.4),
    "matmul: word of vector": Price(29.8, 13.7),
    "max pool: byte": Price(0.6, 0),
    "max pool: byte, looped tap": Price(8.31, 7.54),
    "max pool: byte, unrolled tap": Price(5.54, 5.18),
    "max pool: word": Price(5.25, 2.88),
    "max pool: word, looped tap": Price(11.9, 6.47),
    "max pool: word, unrolled tap": Price(4.56, 2.89),
    "pad: byte": Price(0.59, 0.48),
    "pad: row": Price(14.3, 1.7),
    "pad: run": Price(5.2, 10.1),
    "plain chain: general_add": Price(34.2, 33.3),
    "plain chain: general_product": Price(18, 12.4),
    "plain chain: short form": Price(3.8, 2.21),
    "pool: clamp": Price(5.52, 5.01),
    "pool: looped line": Price(5.36, 4.65),
    "pool: looped pixel": Price(43.3, 24.1),
    "pool: pixel that may be padded": Price(14, 9.59),
    "pool: row of window": Price(11.6, 4.1),
    "prelu: value": Price(15.1, 9.73),
    "products: single": Price(6.42, 4),
    "products: word": Price(8.66, 5.86),
    "quantize_float: value": Price(29.2, 18.9),
    "reduce to max: byte": Price(5.48, 5.46),
    "reduce to max: word": Price(4.89, 2.99),
    "reduce to max: word of totals": Price(40.4, 20.8),
    "reduce to sum: byte": Price(3.76, 2.35),
    "reduce to sum: word": Price(5.2, 3.4),
    "reduce to sum: word of totals": Price(28.5, 4.26),
    "reduce: byte of totals": Price(10.8, 6.12),
    "reduce: pixel alone": Price(5.17, 6.24),
    "reduce: result": Price(19.3, 17.9),
    "requantize: rounding shift": Price(3.41, 2.39),
    "requantize: value": Price(14.9, 12.7),
    "resize: pixel": Price(13.4, 0.39),
    "resize: value": Price(22.9, 23.1),
    "schedule: band": Price(8.52, 0.03),
    "schedule: call": Price(14.6, 11.8),
    "schedule: row pointer": Price(14.5, 10.7),
    "schedule: run of row pointers": Price(7.26, 2.21),
    "shifted average: tap": Price(3.5, 2.65),
    "shifted average: word": Price(19.8, 12.3),
    "short copy": Price(1.78, 1.11),
    "short copy: move": Price(2.57, 1.45),
    "signal_energy: bin": Price(6.11, 3.21),
    "signal_fft: point": Price(26.2, 19.6),
    "signal_fft: point of a later pass": Price(14.3, 10.8),
    "signal_filter_bank: band": Price(38.2, 22.6),
    "signal_filter_bank: bin": Price(11.2, 8.07),
    "signal_gain: band": Price(42.3, 35),
    "signal_headroom: sample": Price(3.44, 2.14),
    "signal_log: band": Price(38.4, 31.3),
    "signal_root: band": Price(74.3, 63.2),
    "signal_scale: fused sample": Price(1.53, 0.4),
    "signal_scale: sample": Price(4.61, 2.49),
    "signal_subtraction: band": Price(32.6, 25.1),
    "signal_window: sample": Price(6.14, 3.86),
    "softmax: value": Price(57.2, 45),
    "softmax: vector": Price(28, 18.6),
    "squared_difference: value": Price(31.6, 23.7),
    "strided copy: turn": Price(3.52, 2.48),
    "svdf: filter": Price(10.3, 8.02),
    "svdf: single tap": Price(11.5, 7.45),
    "svdf: tap in a word": Price(5.41, 3.14),
    "svdf: unit": Price(1.5, 4),
    "take: run": Price(5.74, 3.98),
    "unaligned access": Price(1.13, 1.03),
}


def price_on(cpu: Cpu, name: str) -> float:
    if cpu.price_column == "m0" and name in M0_PRICES:
        return M0_PRICES[name]
    return PRICES[name].on(cpu)


def work_cycles(cpu: Cpu, work: Work) -> float:
    """What the work takes on a CPU, with the stalls of its reads from flash."""
    cycles = sum(count * price_on(cpu, name) for name, count in work.counts.items())
    return cycles + sum(_stalls(cpu.prices, reads) for reads in work.flash_reads)


def _stalls(prices: MemoryPrices, reads: Scan | TableReads) -> float:
    if isinstance(reads, Scan):
        return prices.read_cycles(reads.size, reads.passes, reads.load_bytes)
    # A line misses when it is first used, and after that only if the cache has no room for it.
    first_misses = min(reads.loads, reads.size / prices.line_bytes) * _COLD_TABLE_CHANCE
    share_outside_cache = max(0, 1 - prices.cache_bytes / reads.size)
    misses = first_misses + (reads.loads - first_misses) * share_outside_cache
    return reads.loads * prices.flash_read + misses * prices.flash_miss
