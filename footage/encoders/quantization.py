"""Quantize the linear layers and convolutions of an OpenVINO model to int8.

Each input channel is centered and scaled by its calibration range, and the weights take the inverse scale
(SmoothQuant: Xiao et al., 2023). Otherwise a few outlier channels would use up the 256 levels.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from footage.encoders.engines import compile_model, import_openvino

type Ranges = dict[str, NDArray[np.float32]]  # by layer index: the min, mean and max, shaped (3, channels)

_EPSILON = 1e-6


@dataclass(frozen=True)
class Int8Recipe:
    in_float: str = ""  # a regex for the parameter names of layers that are too sensitive to quantize
    first_in_float: int = 0  # the number of leading layers that also stay in float
    balance: float = 0.6  # SmoothQuant's alpha: 1 equalizes the input channels, and 0 the weights
    headroom: float = 1.2  # a multiplier for the calibration ranges


def measure_ranges(model: Any, batches: Iterable[NDArray[Any]]) -> Ranges:
    openvino = import_openvino()
    ops = openvino.opset13
    outputs = []
    for layer in _list_layers(model):
        inputs = layer.input_value(0)
        channel_axis = -1 if layer.get_type_name() == "MatMul" else 1
        axes = np.delete(np.arange(len(inputs.get_partial_shape())), channel_axis)
        statistics = (reduce(inputs, axes) for reduce in (ops.reduce_min, ops.reduce_mean, ops.reduce_max))
        outputs.append(ops.concat([ops.unsqueeze(statistic, 0) for statistic in statistics], 0))
    request = compile_model(openvino.Model(outputs, model.get_parameters()), "float32", thread_count=0)
    by_layer = map(np.array, zip(*(request.infer([batch]).to_tuple() for batch in batches), strict=True))
    return {
        str(index): np.array([stats[:, 0].min(axis=0), stats[:, 1].mean(axis=0), stats[:, 2].max(axis=0)])
        for index, stats in enumerate(by_layer)
    }


def quantize_model(model: Any, ranges: Ranges, recipe: Int8Recipe, *, has_vnni: bool) -> None:
    """Replace the layers of `model` that `recipe` selects with int8 layers, in place."""
    for index, layer in enumerate(_list_layers(model)):
        parameter_names = " ".join(layer.input_value(1).get_names())  # torch's, with _ for each dot
        is_excluded = recipe.in_float and re.search(recipe.in_float, parameter_names)
        if index >= recipe.first_in_float and not is_excluded:
            layer.output(0).replace(_quantize_layer(layer, ranges[str(index)], recipe, has_vnni).output(0))
    model.validate_nodes_and_infer_types()


def _list_layers(model: Any) -> list[Any]:
    """Return the layers with constant weights, except a first convolution on pixels."""

    def is_layer(node: Any) -> bool:
        if (kind := node.get_type_name()) not in ("MatMul", "Convolution"):
            return False
        if (weights := node.input_value(1).get_node()).get_type_name() != "Constant":
            return False
        return bool(node.get_attributes()["transpose_b"] if kind == "MatMul" else weights.shape[1] > 3)

    return list(filter(is_layer, model.get_ordered_ops()))


def _quantize_layer(layer: Any, ranges: NDArray[np.float32], recipe: Int8Recipe, has_vnni: bool) -> Any:
    ops = import_openvino().opset13
    is_linear = layer.get_type_name() == "MatMul"
    original = layer.input_value(1).get_node().data
    weights = original.reshape(*original.shape[:2], -1)  # (outputs, inputs, taps)
    minimum, mean, maximum = ranges
    # A convolution pads with zeros, so its input cannot be shifted.
    center = (minimum + maximum) / 2 if is_linear else np.zeros_like(mean)
    radius = np.maximum(maximum - center, center - minimum)
    radius = np.maximum(radius, np.median(radius) / 4 + _EPSILON)  # other data may activate an idle channel
    weight_norms = np.sqrt(np.einsum("oit,oit->i", weights, weights)) + _EPSILON
    scale = radius**recipe.balance / weight_norms ** (1 - recipe.balance)
    step = recipe.headroom * (radius / scale).max()

    # Without VNNI, sums of two products are kept in 16 bits, which full 8-bit weights would overflow.
    scaled = weights * scale[:, None]
    weight_steps = (np.abs(scaled).max(axis=(1, 2), keepdims=True) + _EPSILON) / (127 if has_vnni else 63)
    quantized = np.rint(np.divide(scaled, weight_steps, out=scaled), out=scaled)
    # This undoes the centering, and the mean effect of rounding the weights.
    quantized_mean = weight_steps[:, 0, 0] * (quantized.sum(axis=2) @ ((mean - center) / scale))
    bias = weights.sum(axis=2) @ mean - quantized_mean

    per_channel = (-1,) if is_linear else (1, -1, *[1] * (original.ndim - 2))
    min_level, max_level = (0, 255) if not is_linear and minimum.min() >= 0 else (-128, 127)
    limits = np.float32(step / max_level) * np.array([min_level, max_level], np.float32)

    def quantize_input(inputs: Any) -> Any:
        if not is_linear:
            input_limits = ((limit * scale).reshape(per_channel) for limit in limits)
            return ops.fake_quantize(inputs, *input_limits, *limits, 256)
        normalized = ops.add(ops.multiply(inputs, 1 / scale), -center / scale)
        return ops.fake_quantize(normalized, *limits, *limits, 256)

    def build_kernel(shape: tuple[int, ...]) -> Any:
        integers = ops.convert(ops.constant(quantized.astype(np.int8).reshape(shape)), "f32")
        return ops.multiply(integers, weight_steps.reshape(-1, *[1] * (len(shape) - 1)))

    inputs, shape = layer.input_value(0), original.shape
    if not is_linear:
        result = ops.convolution(quantize_input(inputs), build_kernel(shape), **layer.get_attributes())
    elif has_vnni or len(inputs.get_partial_shape()) != 3:
        result = ops.matmul(quantize_input(inputs), build_kernel(shape), False, True)
    else:  # on AVX2, only convolutions have a fast 8-bit kernel
        image = ops.transpose(quantize_input(ops.unsqueeze(inputs, 1)), [0, 3, 1, 2])
        result = ops.convolution(image, build_kernel((*shape, 1, 1)), [1, 1], [0, 0], [0, 0], [1, 1])
        result = ops.squeeze(ops.transpose(result, [0, 2, 3, 1]), 1)
    return ops.add(result, bias.astype(np.float32).reshape(per_channel))
