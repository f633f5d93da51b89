"""A network as a file for a peer: `tidl.export`'s writers, with the edges that suit the peer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from bench.graphs import rewrites
from tidl.formats.onnx.writer import OnnxWriter
from tidl.formats.tflite.preparing import prepared
from tidl.formats.tflite.writer import TfliteWriter
from tidl.formats.writing.encodings import with_bytes
from tidl.formats.writing.layouts import Order, image_edges, with_layout
from tidl.formats.writing.plain import at_one_size, restated
from tidl.formats.writing.writer import Writer
from tidl.graph.network import Network
from tidl.graph.tensor import INT8, UINT8


class Rebuilt(NamedTuple):
    original: Network
    writer: Writer
    turned: Mapping[str, Order]
    """The inputs and outputs whose axes have another order in the file."""

    def content(self) -> bytes:
        return self.writer.serialize({})


def _plain(network: Network) -> Network:
    return rewrites.as_converters_leave_it(restated(rewrites.by_scales(at_one_size(network))))


def as_onnx(network: Network, interleaved: bool, signed: bool = False) -> Rebuilt:
    """With `interleaved`, the graph takes and gives NHWC images, which the peers use inside."""
    plain = with_bytes(_plain(network), INT8 if signed else UINT8)
    turned = image_edges(plain, interleaved)
    return Rebuilt(network, OnnxWriter(with_layout(plain, False, turned)), turned)


def as_tflite(network: Network) -> Rebuilt:
    plain = _plain(network)
    return Rebuilt(network, TfliteWriter(prepared(plain)), image_edges(plain, True))
