"""Writes a model as C source or as an ONNX graph, to predict where bpcore is not installed."""
