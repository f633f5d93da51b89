"""bench/accuracy.py does the same on the ResNets, which take too long for here."""

import pytest

from bench import accuracy


@pytest.mark.parametrize("model", ["ultraface", "yunet", "super_resolution"])
@pytest.mark.slow
def test_outputs_are_as_clean_as_by_onnxruntimes_quantizer(data, model):
    ours, theirs = accuracy.measure(accuracy.CASES[model], data, halves=[1])
    assert ours.mean() >= theirs.mean()


@pytest.mark.slow
def test_resnet8_loses_at_most_one_point(data):
    before, after = accuracy.cifar_top1(data)
    assert before > 74
    assert after >= before - 1
