"""What the tests of user-defined layers share."""

import os
import subprocess

import numpy as np

import tidl
from tidl.graph.network import Layer, Network
from tidl.graph.ops import UserDefined
from tidl.graph.tensor import Tensor


def chain(*types, shape=(1, 2, 3), dtype=np.float32, scale=None, zero_point=0, blob=b""):
    """Layers "layer0", "layer1"... of these types, from tensor "t0" on."""
    tensors = [Tensor(f"t{n}", shape, dtype, scale, zero_point) for n in range(len(types) + 1)]
    layers = tuple(
        Layer(f"layer{n}", UserDefined(kind, blob), (f"t{n}",), (f"t{n + 1}",))
        for n, kind in enumerate(types)
    )
    return Network({x.name: x for x in tensors}, layers, ("t0",), (tensors[-1].name,))


def registry_of(pointwise=False, **implementations):
    registry = tidl.UDLRegistry()
    for kind, implementation in implementations.items():
        registry.register(kind, pointwise=pointwise)(implementation)
    return registry


def run(network, frame, **options):
    with tidl.Session(network, devices=1, **options) as session:
        return session.run(frame)[0]


def configuration_of(network, **attributes):
    configuration = tidl.Configuration()
    configuration.network = network
    for name, value in attributes.items():
        setattr(configuration, name, value)
    return configuration


def executor_of(network, device_type="EVE", count=1, group=1, attributes=(), **options):
    ids = {tidl.DeviceId(number) for number in range(count)}
    configuration = configuration_of(network, **dict(attributes))
    return tidl.Executor(tidl.DeviceType[device_type], ids, configuration, group, **options)


def start(runner, frame):
    np.asarray(runner.get_input_buffer())[:] = frame.ravel().view(np.uint8)
    runner.process_frame_start_async()


def finish(runner):
    assert runner.process_frame_wait()
    return np.array(runner.get_output_buffer())


def compile_library(folder, source, compiler="cc", suffix=".c"):
    path, library = folder / f"layers{suffix}", folder / "layers.so"
    path.write_text(source)
    flags = ["-O2", "-shared", "-Wall", "-Werror", "-I", tidl.get_include()]
    flags += ["-std=gnu++11"] * (compiler == "c++") + ["-fPIC"] * (os.name != "nt")
    subprocess.run([compiler, *flags, path, "-o", library], check=True)
    return library
