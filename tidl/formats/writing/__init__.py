"""What the ONNX and TFLite writers share: passes that prepare a network, and their base."""
