"""A classifier that names an image's strongest channel, and labelled data for it."""

import cv2
import numpy as np

import tidl
from tidl.graph.network import Layer, Network
from tidl.graph.ops import Reduce
from tidl.graph.tensor import Tensor

COLOURS = ("red", "green", "blue")


def colour_network(labels=COLOURS):
    tensors = Tensor("image", (1, 3, 4, 4), np.float32), Tensor("scores", (1, 3), np.float32)
    layer = Layer("mean", Reduce("mean", (2, 3)), ("image",), ("scores",))
    return Network(
        {tensor.name: tensor for tensor in tensors},
        (layer,),
        ("image",),
        ("scores",),
        labels=labels,
        preprocessing=tidl.Preprocessing(),
    )


def colour_samples(count):
    """RGB images, and their classes."""
    images = np.random.default_rng(0).integers(0, 100, (count, 8, 8, 3), np.uint8)
    classes = np.arange(count) % 3
    images[np.arange(count), :, :, classes] += 100
    return images, classes


def colour_folders(root, names=COLOURS, each=4):
    images, classes = colour_samples(3 * each)
    for number, name in enumerate(names):
        (root / name).mkdir()
        for position, image in enumerate(images[classes == number]):
            cv2.imwrite(str(root / name / f"{position}.png"), image[..., ::-1])
