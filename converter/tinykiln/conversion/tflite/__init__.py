"""The importer for `.tflite` files that are not fully int8. It needs LiteRT, and not TensorFlow.

`conversion.unquantized` tells which files come here. `original` takes one through these steps:

    dequantize -> static -> svdf -> cells -> fusions -> lstm
"""
