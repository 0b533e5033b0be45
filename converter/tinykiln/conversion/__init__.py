"""From a float model and samples to an int8 `.tflite`, and what that cost in accuracy."""
