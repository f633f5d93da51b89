"""The one list of passes, from a literal reading of any file to the network that users get."""

from __future__ import annotations

from tidl.graph.network import Network
from tidl.graph.passes.activations import recognize_activations
from tidl.graph.passes.batch_norms import convolve_batch_norms, fold_batch_norms
from tidl.graph.passes.constants import fold_constants
from tidl.graph.passes.conversions import absorb_conversions
from tidl.graph.passes.copies import drop_copies, merge_rearrangements
from tidl.graph.passes.folding import fold_clamps, fold_pads
from tidl.graph.passes.integer_rules import add_integer_rules
from tidl.graph.passes.operands import adopt_input_scales, quantize_operands
from tidl.graph.passes.pruning import drop_unused_layers
from tidl.graph.passes.tables import fold_pointwise_into_tables

_PASSES = (
    drop_unused_layers,
    adopt_input_scales,
    drop_copies,
    recognize_activations,
    convolve_batch_norms,
    fold_batch_norms,
    absorb_conversions,
    fold_constants,
    merge_rearrangements,
    drop_copies,
    fold_pads,
    # Once for the clamps of convolutions, which a table would otherwise swallow...
    fold_clamps,
    fold_pointwise_into_tables,
    quantize_operands,
    add_integer_rules,
    # ...and once for those of sums, which have only now got a requantization.
    fold_clamps,
)
# They change no integer layer's bytes, and take a named tensor away only where that saves work.
_EXACT = {
    drop_unused_layers,
    recognize_activations,
    fold_pads,
    fold_clamps,
    fold_pointwise_into_tables,
}


def simplify(network: Network, exact: bool = False) -> Network:
    """`exact` is for a network whose arithmetic is settled, as a .tflite file's is by LiteRT.

    A board's layers all stay, since TI's API gives each one's output by its index.
    """
    for apply in _PASSES if network.board is None else ():
        if not exact or apply in _EXACT:
            network = apply(network)
    return network
