"""The `conv` eyes' two convolutions and the maximum of each filter.

Shapes: N pictures of C channels, a mixing layer of S × S with stride S, and F filters of K × K.
"""

import torch
from torch import Tensor, nn


def find_filter_maxima(
    pictures: Tensor, backgrounds: Tensor, mixing: Tensor, filters: Tensor, padding: int
) -> tuple[Tensor, Tensor]:
    """Subtract the backgrounds, mix the channels into one plane, and find each filter's strongest response.

    Args:
        pictures: [N, C, height, width].
        backgrounds: [N, C].
        mixing: [1, C, S, S], the weights of a convolution with stride S.
        filters: [F, 1, K, K], the weights of a convolution on the plane. F is a multiple of 64.
        padding: The zeros added on each side of the plane.

    Returns:
        The [N, F] maxima, and the flat index of the first position of each.
    """
    if not pictures.is_cpu or pictures.dtype != torch.float32 or pictures.requires_grad:
        return find_maxima_densely(pictures, backgrounds, mixing, filters, padding)
    from popsim.models.kernels.cpu.filter_maxima import FilterMaxima  # imports numba

    rows = pictures.movedim(1, 3).flatten(2).contiguous()
    mixing_rows = mixing[0].movedim(0, 2).flatten(1).contiguous()
    return FilterMaxima.apply(
        rows, backgrounds.contiguous(), mixing_rows, filters[:, 0].contiguous(), padding
    )


def find_maxima_densely(
    pictures: Tensor, backgrounds: Tensor, mixing: Tensor, filters: Tensor, padding: int
) -> tuple[Tensor, Tensor]:
    """As `find_filter_maxima`, in torch's own operators."""
    planes = torch.conv2d(pictures - backgrounds[:, :, None, None], mixing, stride=mixing.shape[2])
    if not planes.is_cpu:  # a GPU runs eyes under `vmap`, which supports no other memory format
        return torch.conv2d(planes, filters, padding=padding).flatten(2).max(2)
    maps = torch.conv2d(planes, filters.to(memory_format=torch.channels_last), padding=padding)
    maxima, positions = nn.functional.max_pool2d(maps, maps.shape[2:], return_indices=True)
    return maxima.flatten(1), positions.flatten(1)
