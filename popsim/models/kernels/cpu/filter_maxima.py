"""The CPU kernel of `find_filter_maxima`. It never stores the feature maps, and skips background pixels.

Shapes: N pictures of C channels, a mixing layer of S × S with stride S, and F filters of K × K.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from torch import Tensor

from popsim.models.kernels.cpu.compiler import (
    Floats1,
    Floats2,
    Floats3,
    Integers2,
    NumbaKernel,
    get_range,
    inline_function,
)
from popsim.models.kernels.cpu.intrinsics import VECTOR_WIDTH, add_product, broadcast, get_pointer, intrinsic
from popsim.models.kernels.launch import KernelCall, launch

FILTER_BLOCK = 64
"""The kernel sums this many filters at once, in registers."""


class FilterMaxima(torch.autograd.Function):
    """Takes [N, height, width * C] pictures, [S, S * C] mixing weights and [F, K, K] filters."""

    @staticmethod
    def forward(
        context: Any, pictures: Tensor, backgrounds: Tensor, mixing: Tensor, filters: Tensor, padding: int
    ) -> tuple[Tensor, Tensor]:
        (count, size, _), thread_count = filters.shape, torch.get_num_threads()
        height, width = (pictures.shape[1 + axis] // mixing.shape[axis] + 2 * padding for axis in (0, 1))
        taps = filters.unflatten(0, (-1, FILTER_BLOCK)).permute(0, 3, 2, 1).flatten(1, 2).contiguous()
        maxima, positions, planes, *_ = outputs = (
            pictures.new_empty(len(pictures), count),
            pictures.new_empty(len(pictures), count),
            pictures.new_empty(len(pictures), height, width),
            pictures.new_empty(thread_count, width * size),
            pictures.new_empty(thread_count, width * (size + 2) + 1, dtype=torch.int64),
        )
        arguments = *outputs, pictures, backgrounds, mixing, taps, size, padding
        launch(KernelCall(partial(_find_maxima.bind, thread_count), arguments, outputs))
        positions, context.padding = positions.long(), padding
        context.save_for_backward(pictures, backgrounds, mixing, filters, planes, positions)
        context.mark_non_differentiable(positions)
        return maxima, positions

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        pictures, backgrounds, mixing, filters, planes, positions = context.saved_tensors
        thread_count = torch.get_num_threads()
        outputs = (
            mixing.new_empty(len(pictures), *mixing.shape),
            torch.empty_like(filters),
            planes.new_empty(thread_count, *planes.shape[1:]),
        )
        inputs = pictures, backgrounds, filters, planes, positions, gradients[0].contiguous(), context.padding
        launch(KernelCall(partial(_propagate_gradients.bind, thread_count), (*outputs, *inputs), outputs))
        return None, None, outputs[0].sum(0), outputs[1], None


@intrinsic
def _update_maxima(
    _: Any, maxima: Any, positions: Any, position: Any, values: Any, offsets: Any, count: Any, taps: Any
) -> Any:
    """Sum `values[i]` times the FILTER_BLOCK floats at `taps + offsets[i]`, and keep the larger sums.

    All arguments are addresses, except for `position` and `count`.
    """
    scalar, integer = ir.FloatType(), ir.IntType(64)
    vector = ir.VectorType(scalar, VECTOR_WIDTH)
    parts = [integer(offset) for offset in range(0, 4 * FILTER_BLOCK, 4 * VECTOR_WIDTH)]  # in bytes

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        maxima, positions, position, values, offsets, count, taps = arguments

        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in parts]
        with cgutils.for_range(builder, count) as loop:
            value = builder.load(get_pointer(builder, scalar, values, builder.mul(loop.index, integer(4))))
            offset = builder.load(get_pointer(builder, integer, offsets, builder.mul(loop.index, integer(8))))
            value = broadcast(builder, value)
            for part, total in zip(parts, totals, strict=True):
                weights = builder.load(get_pointer(builder, vector, taps, offset, part), align=4)
                add_product(builder, total, value, weights)
        position = broadcast(builder, builder.sitofp(position, scalar))
        for part, total in zip(parts, totals, strict=True):
            pointers = [get_pointer(builder, vector, address, part) for address in (maxima, positions)]
            old, new = (
                [builder.load(pointer, align=4) for pointer in pointers],
                [builder.load(total), position],
            )
            is_larger = builder.fcmp_ordered(">", new[0], old[0])
            for pointer, *choices in zip(pointers, new, old, strict=True):
                builder.store(builder.select(is_larger, *choices), pointer, align=4)

    return types.void(*[types.int64] * 7), generate


@inline_function
def _mix_channels(
    plane: Floats2, picture: Floats2, background: Floats1, mixing: Floats2, padding: int
) -> None:
    (stride, group), width = mixing.shape, plane.shape[1] - 2 * padding
    for row in range(len(plane)):
        for column in range(plane.shape[1]):
            plane[row, column] = 0
    for row in range((len(plane) - 2 * padding) * stride):
        target, source = plane[padding + row // stride, padding:], picture[row]
        for index in range(group):
            weight, level = mixing[row % stride, index], background[index % len(background)]
            for column in range(width):
                target[column] += weight * (source[np.uint64(column * group + index)] - level)


@inline_function
def _add_mixing_gradient(
    total: Floats2, plane_gradient: Floats2, picture: Floats2, background: Floats1, padding: int
) -> None:
    stride, channel_count = len(total), len(background)
    for row in range(len(plane_gradient) - 2 * padding):
        row_gradient = plane_gradient[padding + row, padding:]
        for column in range(plane_gradient.shape[1] - 2 * padding):
            if row_gradient[column] == 0:
                continue
            for down in range(stride):
                source = picture[np.uint64(row * stride + down)]
                for across in range(stride):
                    start = (column * stride + across) * channel_count
                    for channel in range(channel_count):
                        difference = source[np.uint64(start + channel)] - background[channel]
                        total[down, np.uint64(across * channel_count + channel)] += (
                            row_gradient[column] * difference
                        )


@NumbaKernel
def _find_maxima(
    thread: int,
    thread_count: int,
    maxima: Floats2,
    positions: Floats2,
    planes: Floats3,
    value_scratch: Floats2,
    integer_scratch: Integers2,
    pictures: Floats3,
    backgrounds: Floats2,
    mixing: Floats2,
    taps: Floats3,
    size: int,
    padding: int,
) -> None:
    """The non-zero pixels of K rows are listed in column-major order, so each window's are adjacent."""
    plane_width, values, integers = planes.shape[2], value_scratch[thread], integer_scratch[thread]
    column_counts, starts = integers[:plane_width], integers[plane_width : 2 * plane_width + 1]
    offsets, width, tap_bytes = integers[2 * plane_width + 1 :], plane_width - size + 1, 4 * FILTER_BLOCK
    first, stop = get_range(thread, thread_count, len(pictures))
    for picture in range(first, stop):
        plane, has_empty_window = planes[picture], False
        _mix_channels(plane, pictures[picture], backgrounds[picture], mixing, padding)
        maxima[picture], positions[picture], column_counts[:] = -np.inf, 0, 0
        for bottom in range(len(plane)):
            top, total = bottom - size + 1, 0
            for column in range(plane_width):
                column_counts[column] += plane[bottom, column] != 0
            if top < 0:
                continue
            for column in range(plane_width):
                starts[column] = total
                for row in range(size if column_counts[column] else 0):
                    value = plane[np.uint64(top + row), column]
                    values[np.uint64(total)] = value
                    offsets[np.uint64(total)] = (column * size + row) * tap_bytes
                    total += value != 0
            starts[plane_width] = total
            for column in range(0 if has_empty_window and not total else width):
                start = starts[column]
                count = starts[np.uint64(column + size)] - start
                if has_empty_window and not count:
                    continue  # every empty window responds with 0
                has_empty_window |= not count
                for block in range(len(taps)):
                    output_offset = picture * maxima.strides[0] + block * tap_bytes
                    _update_maxima(
                        np.int64(maxima.ctypes.data) + output_offset,
                        np.int64(positions.ctypes.data) + output_offset,
                        top * width + column,
                        np.int64(values.ctypes.data) + 4 * start,
                        np.int64(offsets.ctypes.data) + 8 * start,
                        count,
                        np.int64(taps.ctypes.data) + block * taps.strides[0] - column * size * tap_bytes,
                    )
            for column in range(plane_width):
                column_counts[column] -= plane[np.uint64(top), column] != 0


@NumbaKernel
def _propagate_gradients(
    thread: int,
    thread_count: int,
    mixing_gradients: Floats3,
    filter_gradients: Floats3,
    scratch: Floats3,
    pictures: Floats3,
    backgrounds: Floats2,
    filters: Floats3,
    planes: Floats3,
    positions: Integers2,
    gradients: Floats2,
    padding: int,
) -> None:
    """Only the winning windows have a gradient. Each sum belongs to one thread, so results repeat."""
    size, plane_gradient = filters.shape[1], scratch[thread]
    width = planes.shape[2] - size + 1
    first, stop = get_range(thread, thread_count, len(planes))
    for picture in range(first, stop):
        plane_gradient[:], mixing_gradients[picture] = 0, 0
        for index in range(len(filters)):
            (top, left), gradient = divmod(positions[picture, index], width), gradients[picture, index]
            for row in range(size):
                target, source = plane_gradient[top + row, left:], filters[index, row]
                for column in range(size):
                    target[column] += gradient * source[column]
        _add_mixing_gradient(
            mixing_gradients[picture], plane_gradient, pictures[picture], backgrounds[picture], padding
        )
    first, stop = get_range(thread, thread_count, len(filters))
    filter_gradients[first:stop] = 0
    for picture in range(len(planes)):
        for index in range(first, stop):
            (top, left), gradient = divmod(positions[picture, index], width), gradients[picture, index]
            for row in range(size):
                target, source = filter_gradients[index, row], planes[picture, top + row, left:]
                for column in range(size):
                    target[column] += gradient * source[column]
