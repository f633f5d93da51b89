"""onnx's generated message classes, without the rest of its package.

`import onnx` brings its C++ library and ml_dtypes, which cost several times what loading a
ResNet does. Protobuf shares one definition of the messages with a later `import onnx`.
"""

from __future__ import annotations

from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any


def _messages() -> dict[str, Any]:
    package = find_spec("onnx")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("No module named 'onnx'", name="onnx")
    path = Path(package.origin).with_name("onnx_ml_pb2.py")
    spec = spec_from_file_location("onnx.onnx_ml_pb2", path)
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return vars(module)


_MESSAGES = _messages()
AttributeProto = _MESSAGES["AttributeProto"]
ModelProto = _MESSAGES["ModelProto"]
TensorProto = _MESSAGES["TensorProto"]
