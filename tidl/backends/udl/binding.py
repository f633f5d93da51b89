"""Joins user-defined layers to a workspace, or to the reference evaluator."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np

from tidl._core.exec.kernel import Kernel, PythonKernel
from tidl._core.kernels.compiled_layer import CompiledKernel
from tidl.backends.plan.program import Program
from tidl.backends.udl.compiled import CompiledLayer, native_addresses
from tidl.backends.udl.instance import Instance, create_instances, user_layers
from tidl.backends.udl.interface import UDLBundle
from tidl.graph.evaluate import LayerFunction
from tidl.graph.network import Layer, Network
from tidl.graph.ops.base import Arrays, Tensors
from tidl.graph.tensor import Array


class BoundWorkspace:
    """A workspace with its own instance of each user-defined layer.

    Layers are closed by `close`, or else when the workspace is dropped or the process exits.
    """

    def __init__(self, program: Program, udl: UDLBundle | None) -> None:
        instances = create_instances(user_layers(program.network).values(), udl)
        with ExitStack() as cleanup:

            def bind(layer: Layer, inputs: Sequence[Array], outputs: Sequence[Array]) -> Kernel:
                instance = instances[layer.name]
                instance.setup([x.shape for x in inputs], [x.shape for x in outputs])
                cleanup.callback(instance.close)
                # A subclass may override `execute`, which a native call would pass over.
                if type(compiled := instance.implementation) is CompiledLayer:
                    return CompiledKernel(*native_addresses(compiled, instance.cookie), instance)
                return PythonKernel(partial(instance.execute, inputs, outputs))

            self.workspace = program.workspace(bind)
            cleanup.callback(self.workspace.close)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        """Join the helper threads and close the layers. No frame may be running."""
        self._cleanup.close()


@contextmanager
def reference_overrides(
    network: Network, udl: UDLBundle | None
) -> Iterator[dict[str, LayerFunction]]:
    """The `overrides` with which `graph.evaluate` runs a network's user-defined layers."""
    layers = user_layers(network)
    instances = create_instances(layers.values(), udl)
    with ExitStack() as cleanup:
        overrides: dict[str, LayerFunction] = {}
        for layer in layers:
            instance = instances[layer.name]
            inputs, outputs = network.inputs_of(layer), network.outputs_of(layer)
            instance.setup([x.shape for x in inputs], [x.shape for x in outputs])
            cleanup.callback(instance.close)
            overrides[layer.name] = partial(_on_stored_values, instance, inputs, outputs)
        yield overrides


def _on_stored_values(
    instance: Instance, inputs: Tensors, outputs: Tensors, values: Arrays
) -> Arrays:
    sources = [
        np.asarray(tensor.dequantize(value), np.float32, order="C")
        for tensor, value in zip(inputs, values, strict=True)
    ]
    targets = [np.empty(tensor.shape, np.float32) for tensor in outputs]
    instance.execute(sources, targets)
    return [tensor.quantize(real) for tensor, real in zip(outputs, targets, strict=True)]
