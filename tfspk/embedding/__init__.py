"""Running a model's network on waveforms, with ONNX Runtime, LiteRT or whatever is handed in."""
