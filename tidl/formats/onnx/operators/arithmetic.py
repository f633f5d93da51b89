"""Activations, casts and operators that work element by element."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from tidl.formats.builder import carrier
from tidl.formats.onnx.model import ELEMENT_TYPES
from tidl.formats.onnx.registry import ANY_NUMBER, MICROSOFT, Flag, operator
from tidl.formats.onnx.site import Result, Site
from tidl.formats.onnx.values import QuantizedConstant
from tidl.graph.errors import require
from tidl.graph.ops import Broadcast, Select
from tidl.graph.tensor import BOOLEANS, FLOAT32, Tensor
from tidl.graph.tensor import ELEMENT_TYPES as TENSOR_TYPES

_UNARY = {
    "Abs": "abs",
    "Ceil": "ceil",
    "Cos": "cos",
    "Erf": "erf",
    "Exp": "exp",
    "Floor": "floor",
    "HardSwish": "hard_swish",
    "Log": "log",
    "Mish": "mish",
    "Neg": "negate",
    "Not": "not",
    "Reciprocal": "reciprocal",
    "Relu": "relu",
    "Round": "round",
    "Sigmoid": "sigmoid",
    "Sign": "sign",
    "Sin": "sin",
    "Softplus": "softplus",
    "Softsign": "softsign",
    "Sqrt": "sqrt",
    "Tanh": "tanh",
}
_BINARY = {
    "Add": "add",
    "And": "and",
    "Div": "divide",
    "Mul": "multiply",
    "Or": "or",
    "Pow": "power",
    "PRelu": "prelu",
    "Sub": "subtract",
    "Xor": "xor",
}
_COMPARISONS = {
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
}
_VARIADIC = {"Max": "maximum", "Mean": "add", "Min": "minimum", "Sum": "add"}


@operator(*_UNARY)
def _unary(site: Site) -> Tensor:
    return site.apply(_UNARY[site.node.operator], site.tensor(0))


@operator(*_BINARY, inputs=2)
def _binary(site: Site) -> Tensor:
    return site.combine(_BINARY[site.node.operator], site.tensor(0), site.tensor(1))


@operator(*_COMPARISONS, inputs=2)
def _comparison(site: Site) -> Tensor:
    function = _COMPARISONS[site.node.operator]
    return site.combine(function, site.tensor(0), site.tensor(1), encoding=BOOLEANS)


@operator(*_VARIADIC, inputs=ANY_NUMBER)
def _variadic(site: Site) -> Tensor:
    count, result = len(site.node.inputs), site.tensor(0)
    if count > 1:
        rest = map(site.tensor, range(1, count))
        result = site.combine(_VARIADIC[site.node.operator], result, *rest)
    return site.combine("divide", result, float(count)) if site.node.operator == "Mean" else result


@operator("Mod", inputs=2)
def _mod(site: Site, *, fmod: Flag = 0) -> Tensor:
    return site.combine("remainder" if fmod else "floor_modulo", site.tensor(0), site.tensor(1))


@operator("Where", inputs=3)
def _where(site: Site) -> Tensor:
    inputs = [site.tensor(position) for position in range(3)]
    return site.emit(Select(), inputs, inputs[1].encoding)


@operator("Clip", inputs=3)
def _clip(site: Site, *, min: float = -math.inf, max: float = math.inf) -> Tensor:
    result, bounds = site.tensor(0), [min, max]
    if result.dtype == FLOAT32 and all(site.is_constant(at) for at in (1, 2) if site.has(at)):
        low, high = (site.scalar(at) if site.has(at) else bounds[at - 1] for at in (1, 2))
        return site.apply("clip", result, float(low), float(high))
    require(bounds == [-math.inf, math.inf], "takes bounds as attributes only for floats")
    for position, function in ((1, "maximum"), (2, "minimum")):
        if site.has(position):
            result = site.combine(function, result, site.tensor(position))
    return result


@operator("LeakyRelu")
def _leaky_relu(site: Site, *, alpha: float = 0.01) -> Tensor:
    return site.apply("leaky_relu", site.floats(0), alpha)


@operator("Elu")
def _elu(site: Site, *, alpha: float = 1.0) -> Tensor:
    return site.apply("elu", site.floats(0), alpha)


@operator("Celu")
def _celu(site: Site, *, alpha: float = 1.0) -> Tensor:
    require(alpha > 0, f"alpha is {alpha}; it must be positive")
    return site.apply("selu", site.combine("divide", site.floats(0), alpha), 1.0, alpha)


@operator("Selu")
def _selu(site: Site, *, alpha: float = 1.6732632, gamma: float = 1.0507010) -> Tensor:
    return site.apply("selu", site.floats(0), alpha, gamma)


@operator("HardSigmoid")
def _hard_sigmoid(site: Site, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return site.apply("hard_sigmoid", site.floats(0), alpha, beta)


@operator("Gelu")
@operator("Gelu", domain=MICROSOFT)
def _gelu(site: Site, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return site.apply("gelu" if approximate == "none" else "gelu_tanh", site.floats(0))


@operator("Swish")
def _swish(site: Site, *, alpha: float = 1.0) -> Tensor:
    source = site.floats(0)
    gate = site.apply("sigmoid", site.combine("multiply", source, alpha))
    return site.combine("multiply", source, gate)


@operator("QuickGelu", domain=MICROSOFT)
def _quick_gelu(site: Site, *, alpha: float = 1.702) -> Tensor:
    return _swish(site, alpha=alpha)


@operator("Identity")
def _identity(site: Site) -> Result:
    return site.value(0)


@operator("Dropout", inputs=3)
def _dropout(site: Site, *, ratio: float = 0.5, seed: int = 0) -> list[Result]:
    """The ratio and the seed matter only in training."""
    require(not (site.has(2) and site.scalar(2)), "is in training mode; export for inference")
    if site.opset < 12 or not any(site.node.outputs[1:]):
        return [site.value(0)]
    return [site.value(0), site.emit(Broadcast(site.value(0).shape), [site.literal(True)])]


@operator("Cast")
def _cast(site: Site, *, to: int, saturate: Flag = 1, round_mode: str = "up") -> Result:
    """The last two attributes concern only 8-bit floats, which are refused."""
    require(
        to in ELEMENT_TYPES, f"casts to type {to}; tidl has float32, float16, integers and bool"
    )
    return _converted(site, ELEMENT_TYPES[to])


@operator("CastLike", inputs=2)
def _cast_like(site: Site, *, saturate: Flag = 1, round_mode: str = "up") -> Result:
    return _converted(site, site.stated_type(1))


def _converted(site: Site, dtype: np.dtype[Any]) -> Result:
    value = site.value(0)
    site.state_type(dtype)
    if isinstance(value, QuantizedConstant) and dtype == FLOAT32:
        return value
    is_rare = carrier(dtype) not in TENSOR_TYPES
    if not isinstance(value, Tensor) or (is_rare and site.follows_size(0)):
        site.builder.reserve(math.prod(value.shape) * dtype.itemsize)
        return site.constant(0).astype(dtype, copy=False)
    if dtype.kind == "f" and dtype != np.float16:
        return value if value.dtype == FLOAT32 else site.as_floats(0)
    return site.cast(site.cast(value, dtype), carrier(dtype))
