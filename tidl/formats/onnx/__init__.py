"""The ONNX reader. docs/onnx.md says what it accepts."""
