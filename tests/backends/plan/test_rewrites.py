"""The rewrites that serve only our kernels change no byte, and stay out of the user's sight."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import tidl
from tests.graph.layers import BYTES, FLOAT, OTHER_BYTES, Builder, convolve, kinds, rewritten
from tidl.backends.plan.dead_channels import settle_dead_channels
from tidl.backends.plan.program import Program
from tidl.backends.plan.shuffles import untangle_shuffles
from tidl.backends.settings import Settings
from tidl.graph.evaluate import evaluate
from tidl.graph.fixed_point import Requantization
from tidl.graph.ops import Concat, Dense, Pointwise, Reshape, Slice, Transpose
from tidl.graph.passes.pipeline import simplify

CONVERT = Pointwise("identity")


def test_a_huge_bias_goes_only_if_the_weights_cannot_change_the_byte():
    b = Builder((256, 1), *BYTES)
    requantization = Requantization.float32([2**-26, 2**-26, 2**-26, 0.01])
    bias = np.array([-(2**31), 5 * 2**30, 2**30 + 2**25, 7])
    op = Dense(weights=np.full((4, 1), 100, np.int8), bias=bias, requantization=requantization)
    (layer,) = rewritten(settle_dead_channels, b, b.add(op, b.input))
    assert layer.op.bias.tolist() == [-32, 80, 2**30 + 2**25, 7]


def shuffle(b, x, groups):
    batch, channels, *size = x.shape
    x = b.add(Transpose((0, 2, 1, 3, 4)), b.add(Reshape((batch, groups, -1, *size)), x))
    return b.add(Reshape((batch, channels, *size)), x)


def shuffle_net(units, readers):
    b = Builder((2, 12, 4, 3), *BYTES)
    y = b.input
    for groups, encoding in units:
        kept, moved = (b.add(Slice.along(1, at, 6), y) for at in (0, 6))
        moved = convolve(b, b.add(CONVERT, moved, encoding=OTHER_BYTES))
        y = shuffle(b, b.add(Concat(1), kept, moved, encoding=encoding), groups)
    y = b.add(CONVERT, y, encoding=BYTES)
    for groups in readers:
        y = convolve(b, y, groups)
    return b, y


@given(
    units=st.lists(
        st.tuples(st.sampled_from([2, 3, 4]), st.sampled_from([FLOAT, BYTES, OTHER_BYTES])),
        min_size=1,
        max_size=4,
    ),
    readers=st.sampled_from([(), (1,), (2, 1), (12,), (12, 1), (12, 12, 1)]),
    rewrite=st.sampled_from([untangle_shuffles, lambda n: untangle_shuffles(simplify(n))]),
)
def test_shuffles_become_exact_copies(units, readers, rewrite):
    found = kinds(rewritten(rewrite, *shuffle_net(units, readers))).split()
    assert "transpose" not in found
    assert found.count("gather") == (0 if readers in ((1,), (12, 1)) else 1)


def test_a_session_untangles_shuffles_but_speaks_of_the_users_layers():
    b, y = shuffle_net([(2, BYTES), (3, OTHER_BYTES)], (12, 1))
    network, frame = simplify(b.network(y)), b.frame()
    names = [layer.name for layer in network.layers]
    assert kinds(network.layers).count("transpose") == 2
    with tidl.Session(network) as session:
        assert [place.layer for place in session.placement] == names
        np.testing.assert_array_equal(session.run(frame)[0], evaluate(network, [frame])[0])
    program, literal = (Program(network, Settings(keep_tensors=keep)) for keep in (False, True))
    assert set(program.step_layers) <= set(names)
    moves = {layer.name for layer in network.layers if layer.kind in ("transpose", "concat")}
    assert moves & set(literal.step_layers) and not moves & set(program.step_layers)
