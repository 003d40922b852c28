"""oneDNN's products with weights that are laid out once, for x86 processors.

Each takes [tokens, inputs] to [tokens, outputs]. oneDNN builds and keeps a kernel for each token count, and
its weights cannot be pickled.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

Product = Callable[[Tensor], Tensor]

# oneDNN chooses the layout for this many tokens.
_USUAL_TOKENS = 32
_NO_ACTIVATION: tuple[object, ...] = ("none", [], "")
# The scale and the zero point of an input or an output that has neither.
_UNSCALED = (1.0, 0)


@cache
def has_bf16() -> bool:
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


@cache
def largest_weight() -> int:
    """The largest 8-bit weight that oneDNN multiplies exactly on this processor.

    Without VNNI it adds pairs of products in 16 bits, which hold 2 x 255 x 64 and little more.
    """
    size = 256
    multiply = _int8_matmul(torch.full((size, size), 127, dtype=torch.int8), torch.ones(size))
    for tokens in (1, 64):  # each may get another kernel
        sums = multiply(torch.full((tokens, size), 255, dtype=torch.uint8))
        if (sums != 255 * 127 * size).any():
            return 64
    return 127


def float_product(weight: Tensor, bias: Tensor | None) -> Product:
    """`F.linear` for inputs of the weight's precision."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_TOKENS)
    multiply = torch.ops.mkldnn._linear_pointwise.default
    return lambda inputs: multiply(inputs, packed, bias, *_NO_ACTIVATION)


def int8_product(weight: Tensor, scales: Tensor) -> Product:
    """Contiguous unsigned bytes times the signed `weight`, times the scale of each output, in fp32."""
    has_vnni = largest_weight() == 127
    return _int8_matmul(weight, scales) if has_vnni else _int8_convolution(weight, scales)


def _int8_matmul(weight: Tensor, scales: Tensor) -> Product:
    packed = torch.ops.onednn.qlinear_prepack(weight, None)
    weights = packed, scales, torch.zeros(len(weight), dtype=torch.int32), None  # zero points, and no bias
    multiply = torch.ops.onednn.qlinear_pointwise.default
    return lambda inputs: multiply(inputs, *_UNSCALED, *weights, *_UNSCALED, torch.float32, *_NO_ACTIVATION)


def _int8_convolution(weight: Tensor, scales: Tensor) -> Product:
    """Without VNNI, the matrix product rearranges its weights in each call. A convolution does not."""
    window = [1, 1], [0, 0], [1, 1], 1  # stride, padding, dilation and groups
    image_shape = [1, weight.shape[1], 1, _USUAL_TOKENS]
    packed = torch.ops.onednn.qconv_prepack(
        weight[:, :, None, None], scales, *_UNSCALED, *window, image_shape
    )
    weights = packed, scales, torch.zeros(len(weight), dtype=torch.int32), None
    arguments = *_UNSCALED, *weights, *window, *_UNSCALED, torch.float32, *_NO_ACTIVATION
    convolve = torch.ops.onednn.qconv_pointwise.default
    outputs = len(weight)

    def multiply(inputs: Tensor) -> Tensor:
        # Contiguous rows are an image of [1, width, 1, tokens] with its channels last in memory.
        tokens, width = inputs.shape
        image = inputs.as_strided((1, width, 1, tokens), (tokens * width, 1, tokens * width, width))
        return convolve(image, *arguments).as_strided((tokens, outputs), (outputs, 1))

    return multiply
