"""Rounds an int8 graph's weights again, to 4 bits or to 8, making up for the errors as it goes.

It works on the int8 graph and runs it in the host reference, so it serves every importer, and a
model that was quantized elsewhere.

    reround      the things that it does, as a whole
    sharing      makes equal weights one tensor, so that they stay equal
    choice       which layers get 4 bits
    calibrated   rounds each layer in turn, on the inputs that the rounded layers before it give
    lockstep     runs many samples through a graph, one operator at a time
    observing    collects what one layer's sums read
    rounding     the arithmetic of rounding one matrix
    grids        finds weights that training left on a grid or in clusters, which are kept so
    int4         where TFLite Micro takes int4 weights, and in what form
"""
