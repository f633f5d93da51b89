"""tidl beside OpenVINO, onnxruntime and LiteRT. docs/performance.md gives the method."""

import os

# The peers and the exporters read these when they are imported, and then send no telemetry.
os.environ["CI"] = "true"
os.environ["NNCF_CI"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", HF_HUB_DISABLE_TELEMETRY="1")
