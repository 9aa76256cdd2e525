"""Replaces other projects' RoI nodes in an ONNX model with roideploy's."""
