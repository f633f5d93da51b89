"""onnxruntime's exceptions, each also a TidlError."""

from tidl.graph.errors import TidlError


class Fail(TidlError):
    """The model cannot run."""


class InvalidArgument(TidlError):
    """A name, an array or a setting is refused."""


class InvalidProtobuf(TidlError):
    """The file cannot be read as an ONNX model."""


class NoSuchFile(TidlError):
    pass


# tidl does not tell these causes apart.
InvalidGraph = NotImplemented = RuntimeException = Fail
