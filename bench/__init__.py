"""tidl beside OpenVINO, onnxruntime and LiteRT. docs/performance.md gives the method."""

import os

# The peers read these when they are imported, and then send no telemetry.
os.environ["CI"] = "true"
os.environ["NNCF_CI"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
