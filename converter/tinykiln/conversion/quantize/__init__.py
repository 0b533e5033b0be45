"""The quantizer: a float graph and samples to an int8 graph."""
