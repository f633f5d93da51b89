import numpy as np
import pytest

import tidl
from tests import ti_networks
from tidl import TidlError, imgutil


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def doubled(image):
    """An image that resizing to half gives back exactly."""
    return image.repeat(2, axis=0).repeat(2, axis=1)


def configured(pre_proc_type, width, height, channels=3):
    configuration = tidl.Configuration()
    configuration.pre_proc_type, configuration.channels = pre_proc_type, channels
    configuration.width, configuration.height = width, height
    return configuration


@pytest.mark.parametrize(
    ("pre_proc_type", "size", "window", "order", "mean"),
    [
        (0, (256, 256), np.s_[16:240, 15:242], [0, 1, 2], None),
        (1, (256, 256), np.s_[15:242, 16:240], [0, 1, 2], (104, 117, 123)),
        (2, (16, 32), np.s_[1:15, 2:30], [2, 1, 0], 128),
        (3, (32, 32), np.s_[2:30, 1:32], [2, 1, 0], None),
        (4, (20, 30), np.s_[:, :], [0, 1, 2], None),
        (5, (20, 30), np.s_[:, :], [2, 1, 0], 128),
        pytest.param(0, (200, 300), np.s_[:, :], [0, 1, 2], None, id="larger than the square"),
    ],
)
def test_each_type(pre_proc_type, size, window, order, mean):
    small = noise(*size)
    expected = small[window][..., order]
    if mean is not None:
        expected = np.clip(expected.astype(int) - mean, -128, 127).astype(np.int8)
    image, buffer = doubled(small), bytearray(b"?" * (expected.size + 2))
    configuration = configured(pre_proc_type, expected.shape[1], expected.shape[0])
    assert imgutil.preprocess_image(image, buffer, configuration) is True
    assert buffer == expected.transpose(2, 0, 1).tobytes() + b"??"
    np.testing.assert_array_equal(image, doubled(small))


def test_grey_images_and_fewer_planes():
    image, buffer = noise(6, 8), np.zeros((2, 6, 8), np.uint8)
    assert imgutil.preprocess_image(image, buffer, configured(4, 8, 6, channels=2))
    np.testing.assert_array_equal(buffer, image.transpose(2, 0, 1)[:2])
    assert imgutil.preprocess_image(image[..., 2], buffer, configured(4, 8, 6, channels=2))
    assert (buffer == image[..., 2]).all()


def test_unsupported_types_and_four_channels_give_false(capsys):
    buffer = bytearray(48)
    assert imgutil.preprocess_image(noise(4, 4), buffer, configured(6, 4, 4)) is False
    assert capsys.readouterr().err == "Unsupported preProcType : 6\n"
    with_alpha = np.ones((4, 4, 4), np.uint8)
    assert imgutil.preprocess_image(with_alpha, buffer, configured(4, 4, 4)) is False
    assert not any(buffer)


@pytest.mark.parametrize(
    ("buffer", "width", "cause"),
    [(bytearray(47), 4, "holds 47 bytes.*need 48"), (bytes(48), 4, "writable"), (b"", 0, "0x4")],
)
def test_refusals(buffer, width, cause):
    with pytest.raises(TidlError, match=cause):
        imgutil.preprocess_image(noise(4, 4), buffer, configured(4, width, 4))


def test_the_none_of_a_failed_imread_is_a_type_error():
    with pytest.raises(TypeError, match="not NoneType"):
        imgutil.preprocess_image(None, bytearray(48), configured(4, 4, 4))


def test_it_fills_an_execution_objects_buffer(tmp_path):
    configuration = tidl.Configuration()
    assert configuration.read_from_file(str(ti_networks.classifier(tmp_path).config))
    image = noise(16, 16)
    with tidl.Executor(tidl.DeviceType.EVE, {tidl.DeviceId.ID0}, configuration) as executor:
        tidl.allocate_memory([executor[0]])
        buffer = executor[0].get_input_buffer()
        assert imgutil.preprocess_image(image, buffer, configuration)
        assert bytes(buffer) == image.transpose(2, 0, 1).tobytes()
