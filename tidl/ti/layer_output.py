"""Each layer's output for one frame, as copies and as a board's dump files."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from tidl.formats.files import atomic_write
from tidl.graph.board import BoardTensor
from tidl.graph.network import Layer, Network
from tidl.graph.tensor import Array, Tensor
from tidl.ti.groups import layer_indices
from tidl.ti.indexing import checked_index

Values = Mapping[str, Array]


class LayerOutput:
    """An independent copy of one output of one layer. `width` counts bytes."""

    def __init__(self, layer_index: int, dims: tuple[int, int, int], data: bytes) -> None:
        self._layer_index, self._dims, self._data = layer_index, dims, data

    def layer_index(self) -> int:
        return self._layer_index

    def number_of_channels(self) -> int:
        return self._dims[0]

    def height(self) -> int:
        return self._dims[1]

    def width(self) -> int:
        return self._dims[2]

    def size(self) -> int:
        return len(self._data)

    def data(self) -> bytes:
        return self._data

    def __repr__(self) -> str:
        return f"<LayerOutput of layer {self._layer_index}: {'x'.join(map(str, self._dims))}>"


class LayerDumps:
    """Turns the tensors that a frame left in one layer group into outputs and files."""

    def __init__(self, whole: Network, group: Network) -> None:
        self._group = group
        self._slots = _slots(whole)
        indices = layer_indices(whole)
        self._layers: dict[int, list[Layer]] = {}
        for layer in group.layers:
            self._layers.setdefault(indices[layer.name], []).append(layer)

    def output(self, values: Values, layer_index: int, output_index: int) -> LayerOutput | None:
        slots = self._slots[checked_index(layer_index, len(self._slots), "layer")]
        if layer_index not in self._layers:
            return None
        slot = slots[checked_index(output_index, len(slots), f"layer {layer_index}'s output")]
        return _copied(layer_index, slot, values) if slot.name in self._group.producers else None

    def outputs(self, values: Values) -> list[LayerOutput]:
        return [_copied(index, slot, values) for index, slot in self._own_slots()]

    def write(self, values: Values, prefix: str) -> None:
        for index, slot in self._own_slots():
            stem = f"{prefix}{slot.data_id}_{slot.dims[3]}x{slot.dims[2]}"
            low, high = self._extremes(index, slot, values)
            with atomic_write(f"{stem}.bin") as temporary:
                temporary.write_bytes(_copied(index, slot, values).data())
            with atomic_write(f"{stem}.info") as temporary:
                temporary.write_text(
                    f"dataQ: {slot.q}\nminValue: {low}\nmaxValue: {high}\n", newline="\n"
                )

    def _own_slots(self) -> Iterator[tuple[int, BoardTensor]]:
        for index in sorted(self._layers):
            yield from ((index, x) for x in self._slots[index] if x.name in self._group.producers)

    def _extremes(self, index: int, slot: BoardTensor, values: Values) -> tuple[float, float]:
        """Of the accumulators, which come before any fused pooling; else of the output itself."""
        group = self._group
        seen = values[slot.name]
        for layer in reversed(self._layers[index]):
            inputs = [values[name] for name in layer.inputs]
            sums = layer.op.accumulate(inputs, group.inputs_of(layer), group.outputs_of(layer))
            if sums is not None:
                seen = sums
                break
        return seen.min().item(), seen.max().item()


def _copied(layer_index: int, slot: BoardTensor, values: Values) -> LayerOutput:
    dims = slot.dims[1:]
    return LayerOutput(layer_index, dims, values[slot.name].tobytes()[: math.prod(dims)])


def _slots(network: Network) -> Sequence[Sequence[BoardTensor]]:
    """The outputs of each of what TI's API calls layers."""
    if network.board is not None:
        return [record.outputs for record in network.board.layers]
    # The last two axes serve as H and W, and buffers are numbered as they are computed.
    data_ids = {name: number for number, name in enumerate(network.producers)}

    def slot(tensor: Tensor) -> BoardTensor:
        *outer, height, width = (1, 1, *tensor.shape)
        dims = (1, math.prod(outer), height, width * tensor.dtype.itemsize)
        q = round(255 / (tensor.scale or 1))
        return BoardTensor(tensor.name, data_ids[tensor.name], dims, q, 0, 0)

    return [list(map(slot, network.outputs_of(layer))) for layer in network.layers]
