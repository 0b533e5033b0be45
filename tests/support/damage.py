"""Ways to damage a `.tflite` file, for fuzz tests."""

import numpy as np

from tests.support.flatbuffer import pack, unpack

INTEGERS = [0, 0, 1, 1, -1, -1, 2, 3, 4, -2, -5, 7, 127, -128, 255, 2**15, 2**31 - 1, -(2**31)]
REALS = [0.0, -1.0, 1.0, 1e-45, 1e-30, 1e-9, 1e9, 3e38, np.inf, np.nan]


def damage_bytes(rng, data):
    damaged = bytearray(data)
    for place in rng.integers(0, len(data) // 4, rng.integers(1, 4)) * 4:
        if rng.random() < 0.5:
            damaged[place + rng.integers(4)] ^= 1 << rng.integers(8)
        else:
            damaged[place : place + 4] = np.int32(rng.choice(INTEGERS)).tobytes()
    return bytes(damaged)


def changed(rng, value):
    if isinstance(value, np.ndarray | list):
        items = np.asarray(value).tolist()
        place = rng.integers(len(items) + 1)
        one = [changed(rng, item) for item in items[place : place + 1]]
        return (
            items[:place] + [one, one, one, [], [*one, *one]][rng.integers(5)] + items[place + 1 :]
        )
    if isinstance(value, bool):
        return not value
    if isinstance(value, float):
        return float(rng.choice(REALS))
    return int(rng.choice([rng.choice(INTEGERS), rng.integers(12), value + rng.choice([-1, 1])]))


def damage_meaning(rng, data):
    """Leaves the flatbuffer sound, so that the damage reaches the operators."""
    model = unpack(data)
    for _ in range(rng.integers(1, 3)):
        subgraph = model.subgraphs[rng.integers(len(model.subgraphs))]
        op, tensor = rng.choice(subgraph.operators), rng.choice(subgraph.tensors)
        buffer = model.buffers[tensor.buffer]
        if rng.random() < 0.4 and buffer.data is not None and len(buffer.data) % 4 == 0:
            words = changed(rng, np.asarray(buffer.data).view(np.int32))
            buffer.data = np.array(words, np.int64).astype(np.int32).view(np.uint8)
            continue
        targets = [
            (subgraph, ["inputs", "outputs"]),
            (op, ["inputs", "outputs"]),
            (rng.choice(model.operatorCodes), ["builtinCode"]),
            (tensor, ["shape", "shape", "type", "isVariable"]),
            (tensor.quantization, ["scale", "scale", "zeroPoint", "quantizedDimension"]),
            (op.builtinOptions, list(vars(op.builtinOptions or op)) or [""]),
        ]
        table, fields = targets[rng.integers(len(targets))]
        value = getattr(table, field := rng.choice(fields), None)
        if value is not None and not isinstance(value, bytes | str):
            setattr(table, field, changed(rng, value))
    try:
        return pack(model)
    except (TypeError, OverflowError):  # The schema has no room for the value.
        return data
