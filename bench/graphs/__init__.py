"""Writes a loaded network as QDQ ONNX or int8 TFLite, for the peers."""
