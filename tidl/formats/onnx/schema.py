"""onnx's generated message classes, without the rest of its package.

`import onnx` brings its C++ library and ml_dtypes, which cost several times what loading a
ResNet does. Protobuf shares one definition of the messages with a later `import onnx`.
"""

from __future__ import annotations

import runpy
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def _messages() -> dict[str, Any]:
    package = find_spec("onnx")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("No module named 'onnx'", name="onnx")
    return runpy.run_path(str(Path(package.origin).with_name("onnx_ml_pb2.py")))


_MESSAGES = _messages()
AttributeProto = _MESSAGES["AttributeProto"]
ModelProto = _MESSAGES["ModelProto"]
TensorProto = _MESSAGES["TensorProto"]
