"""The conversion itself, which runs in a process of its own.

TensorFlow's converter makes a float `.tflite`, in which batch normalization and activations are
fused. The rest is done here, to TFLite's int8 specification, so that no float operator can be
left behind and a repair costs no second conversion:

    load -> trace -> flatbuffer.read -> rewrites -> calibrate -> ranges -> int8 -> flatbuffer.write
"""
