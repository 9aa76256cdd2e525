"""Runs models in ONNX Runtime, OpenVINO and TensorRT, with no PyTorch."""
