"""The importer for ONNX files, such as PyTorch exports. It needs neither PyTorch nor TensorFlow.

    load -> ports -> mapping (operators, builder, values) -> fusion -> reading -> original

`values` explains how channels-first models come to run channels-last without transposes.
"""
