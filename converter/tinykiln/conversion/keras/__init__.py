"""The importer for Keras models, which runs in a process of its own.

TensorFlow's converter makes a float `.tflite`, in which batch normalization and activations are
fused. The quantizer does the rest, so that no float operator can be left behind and a repair
costs no second conversion. `original.convert` is the way in.
"""
