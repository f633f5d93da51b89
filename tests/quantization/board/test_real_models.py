"""Trained models, imported for a board."""

from dataclasses import replace

import numpy as np
import pytest

import tidl
from tests.onnx_models import Model
from tests.quantization.board.importing import keys_for
from tidl.formats.ti.reader import read_model, read_net
from tidl.formats.ti.records import LayerType


def through_an_executor(folder, frames):
    configuration = tidl.Configuration()
    configuration.network_binary = str(folder / "net.bin")
    configuration.parameter_binary = str(folder / "param.bin")
    configuration.channels, configuration.height, configuration.width = frames[0].shape
    with tidl.Executor(tidl.DeviceType.EVE, {tidl.DeviceId.ID0}, configuration) as executor:
        eo = executor.at(0)
        tidl.allocate_memory([eo])
        for frame in frames:
            np.asarray(eo.get_input_buffer())[:] = frame.ravel()
            eo.process_frame_start_async()
            eo.process_frame_wait()
            yield np.array(eo.get_output_buffer())


def pixel_keys(model, folder, frames):
    keys = keys_for(model, folder, frames[:0])
    frames.tofile(keys["sampleInData"])
    return keys | {"numSampleInData": len(frames), "inElementType": 0, "inQuantFactor": 255}


@pytest.mark.parametrize("bits", [8, 12])
def test_resnet8_stays_within_a_point_of_float(data, tmp_path, bits):
    """LiteRT gets 751 of the 1,000 right in float."""
    train, test = (np.load(data / f"samples/cifar10_{x}.npz") for x in ("train_200", "test_1000"))
    model, frames = data / "models/resnet8_cifar10_float.tflite", train["x"][::10]
    tidl.model_import(
        **pixel_keys(model, tmp_path, frames.transpose(0, 3, 1, 2)), numParamBits=bits
    )
    scores = list(through_an_executor(tmp_path, test["x"].transpose(0, 3, 1, 2)))
    assert (np.argmax(scores, 1) == test["y"]).sum() >= 741


def as_float(model, folder):
    """JacintoNet11 from its real-valued weights."""
    m = Model()
    x = m.input(model.net.layers[0].outputs[0].dims)
    for record, arrays in zip(model.net.layers, model.parameters, strict=True):
        if arrays:
            weights = (arrays["weights"] * 1.0 - record["weight_zero"]) * 256 / record["weight_q"]
            bias = arrays["bias"] * 255.0 / record["bias_q"]
        if record.type is LayerType.BATCH_NORM:
            x = m.Add(m.Mul(x, weights[:, 0]), bias[:, None, None])
        elif record.type is LayerType.CONVOLUTION:
            window = {"pads": record.pair("pad") * 2, "strides": record.pair("stride")}
            x = m.Relu(m.Conv(x, weights, bias, group=record["groups"], **window))
        elif record.type is LayerType.INNER_PRODUCT:
            x = m.Softmax(m.Gemm(m.Flatten(x), weights, bias, transB=1))
        if record.is_global_pooling:
            x = m.GlobalAveragePool(x)
        elif record["pool_kernel_h"]:
            x = m.MaxPool(
                x, kernel_shape=record.pair("pool_kernel"), strides=record.pair("pool_stride")
            )
    return m.save(folder, x)


def test_a_network_of_tis_comes_back_from_its_real_weights(data, tmp_path):
    vectors = data / "ti/test/testvecs"
    stem = "config/tidl_models/tidl_{}_imagenet_jacintonet11v2.bin"
    original = read_model(*(vectors / stem.format(kind) for kind in ("net", "param")))
    frames = np.fromfile(vectors / "input/preproc_0_224x224.y", np.uint8).reshape(1, 3, 224, 224)
    tidl.model_import(**pixel_keys(as_float(original, tmp_path), tmp_path, frames))

    def structure(record):
        chosen = ("_q", "_zero", "is_dense")
        fields = {key: x for key, x in record.fields.items() if not key.endswith(chosen)}
        outputs = [(x.dims, x.signed, x.q) for x in record.outputs]
        return replace(record, fields=fields, outputs=outputs, weight_bits=0)

    ours, theirs = read_net(tmp_path / "net.bin").layers, original.net.layers
    assert list(map(structure, ours)) == list(map(structure, theirs))
    (scores,) = through_an_executor(tmp_path, frames)
    board = np.fromfile(vectors / "reference/j11_v2_ref.bin", np.uint8)
    assert scores.argmax() == board.argmax() and np.abs(scores * 1.0 - board).max() < 16
