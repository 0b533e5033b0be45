"""The quantizer: from a float graph and samples to an int8 graph.

It keeps to TFLite's int8 specification, and needs neither Keras nor TensorFlow: an importer hands
it the model as an `original.Original`. `pipeline` takes the graph through these steps:

    rewrites -> calibrate -> ranges -> int8 -> candidate -> trial

`equalize` is one of its repairs. `weights` rounds weights to 4 bits, and `requantize` does that for
a model that is int8 already.
"""
