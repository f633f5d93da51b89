"""The ONNX reader. docs/models.md says what it accepts."""
