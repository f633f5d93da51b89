"""The sizes that TI's manual states for a board. Some of TI's own networks pass them."""

from __future__ import annotations

from collections.abc import Iterator

from tidl.formats.ti.records import LayerRecord, LayerType

_MOST_CHANNELS = 1024
_LARGEST_KERNEL = 7
_LONGEST_PRODUCT = 4096
_LARGEST_GLOBAL_SIDE = 64
_MOST_ARGMAX_CHANNELS = {1: (15, "an EVE"), 2: (6, "a DSP")}


def excesses(record: LayerRecord, source: tuple[int, int, int, int]) -> Iterator[str]:
    """How a record passes them. `source` is its first input, or a data layer's own tensor."""
    _, channels, height, width = source
    match record.type:
        case LayerType.DATA if record.outputs and channels > _MOST_CHANNELS:
            yield f"{channels:,} channels, over {_MOST_CHANNELS:,}"
        case LayerType.CONVOLUTION:
            yield from _convolution(record)
        case LayerType.DECONVOLUTION:
            yield from _pair(record, "stride", (2,))
        case LayerType.INNER_PRODUCT:
            if record["inputs"] % 8:
                yield f"{record['inputs']:,} inputs, not a multiple of 8"
            yield from _sides(record, "", _LONGEST_PRODUCT)
        case LayerType.POOLING if not record.is_global_pooling:
            yield from _pair(record, "pool_stride", (1, 2, 4))
        case LayerType.POOLING if max(height, width) > _LARGEST_GLOBAL_SIDE:
            yield f"a global pooling of {height}x{width}, over {_LARGEST_GLOBAL_SIDE} a side"
        case LayerType.ARGMAX:
            most, core = _MOST_ARGMAX_CHANNELS[record.group]
            if channels > most:
                yield f"{channels} channels, over the {most} of {core}"


def _convolution(record: LayerRecord) -> Iterator[str]:
    kernel = record.pair("kernel")
    if max(kernel) > _LARGEST_KERNEL:
        yield f"a kernel of {kernel[0]}x{kernel[1]}, over {_LARGEST_KERNEL} a side"
    yield from _pair(record, "stride", (1, 2))
    yield from _pair(record, "dilation", (1, 2, 4))
    yield from _sides(record, " channels", _MOST_CHANNELS)
    steps = {*record.pair("stride"), *record.pair("dilation")}
    if record["is_dense"] and (kernel not in ((1, 1), (3, 3)) or steps != {1}):
        yield "the dense kernel, which is only for 1x1 and 3x3 at stride and dilation 1"


def _pair(record: LayerRecord, name: str, allowed: tuple[int, ...]) -> Iterator[str]:
    for value in sorted(set(record.pair(name)) - set(allowed)):
        yield f"a {name.removeprefix('pool_')} of {value}, not one of {list(allowed)}"


def _sides(record: LayerRecord, unit: str, most: int) -> Iterator[str]:
    for side in ("input", "output"):
        if (count := record[f"{side}s"]) > most:
            yield f"{count:,} {side}{unit or 's'}, over {most:,}"
