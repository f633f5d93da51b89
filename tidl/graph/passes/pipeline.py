"""The passes that take a network from a literal reading of its file to its fastest form."""

from __future__ import annotations

from collections.abc import Callable

from tidl.graph.network import Network
from tidl.graph.passes.activations import recognize_activations
from tidl.graph.passes.batch_norms import convolve_batch_norms, fold_batch_norms
from tidl.graph.passes.conversions import absorb_conversions
from tidl.graph.passes.copies import drop_copies, fold_constants, merge_rearrangements
from tidl.graph.passes.dead_channels import settle_dead_channels
from tidl.graph.passes.folding import fold_clamps, fold_pads
from tidl.graph.passes.integer_rules import add_integer_rules
from tidl.graph.passes.operands import adopt_input_scales, quantize_operands
from tidl.graph.passes.pruning import drop_unused_layers
from tidl.graph.passes.shuffles import untangle_shuffles
from tidl.graph.passes.tables import fold_pointwise_into_tables

PASSES: tuple[Callable[[Network], Network], ...] = (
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
    # ...and once for those of sums, which have only now got an output stage.
    fold_clamps,
    settle_dead_channels,
    untangle_shuffles,
)


def simplify(network: Network) -> Network:
    for apply in PASSES:
        network = apply(network)
    return network
