"""Operations on vector registers and wide integers, which numba's Python subset cannot express.

Addresses and strides are in bytes. Nothing here checks them.
"""

from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # its stub would make callers pass the typing context

_HAS_AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))
VECTOR_WIDTH = 16 if _HAS_AVX512 else 8
PANEL_WIDTH = 2 * VECTOR_WIDTH
TILE_ROWS = 8 if _HAS_AVX512 else 6
"""A tile of TILE_ROWS × PANEL_WIDTH sums and its operands fit in the registers."""
TRANSPOSE_SIDE = 8

_FLOAT, _INT32, _INT64, _INT128 = ir.FloatType(), ir.IntType(32), ir.IntType(64), ir.IntType(128)


def get_pointer(builder: Any, kind: Any, address: Any, *offsets: Any) -> Any:
    """Emit a pointer to the `kind` at the integer `address` plus `offsets`."""
    start = builder.inttoptr(address, ir.IntType(8).as_pointer())
    for offset in offsets:
        start = builder.gep(start, [offset])
    return builder.bitcast(start, kind.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(indices))(indices))


def broadcast(builder: Any, value: Any) -> Any:
    """Emit a vector with the float `value` in every lane."""
    first = builder.insert_element(ir.VectorType(_FLOAT, VECTOR_WIDTH)(None), value, _INT32(0))
    return _shuffle(builder, first, first, [0] * VECTOR_WIDTH)


def add_product(builder: Any, total: Any, first: Any, second: Any) -> None:
    """Emit a fused addition of the product of two vectors to the variable `total`."""
    kind = ir.FunctionType(first.type, [first.type] * 3)
    fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{VECTOR_WIDTH}f32")
    builder.store(builder.call(fused, [first, second, builder.load(total)]), total)


def _define_tile_product(row_count: int) -> Any:
    vector = ir.VectorType(_FLOAT, VECTOR_WIDTH)
    halves = [_INT64(0), _INT64(4 * VECTOR_WIDTH)]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, target_stride, left, left_stride, left_step, panel, depth, accumulate = arguments
        rows = [_INT64(row) for row in range(row_count)]
        sums = [[cgutils.alloca_once_value(builder, vector(None)) for _ in halves] for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            panel_row = builder.mul(loop.index, _INT64(4 * PANEL_WIDTH))
            right = [builder.load(get_pointer(builder, vector, panel, panel_row, h), align=4) for h in halves]
            column = builder.mul(loop.index, left_step)
            for row, row_sums in zip(rows, sums, strict=True):
                value = builder.load(
                    get_pointer(builder, _FLOAT, left, column, builder.mul(row, left_stride))
                )
                value = broadcast(builder, value)
                for operand, total in zip(right, row_sums, strict=True):
                    add_product(builder, total, value, operand)
        cells = [
            (get_pointer(builder, vector, target, builder.mul(row, target_stride), half), total)
            for row, row_sums in zip(rows, sums, strict=True)
            for half, total in zip(halves, row_sums, strict=True)
        ]
        with builder.if_then(accumulate):
            for pointer, total in cells:
                builder.store(builder.fadd(builder.load(pointer, align=4), builder.load(total)), total)
        for pointer, total in cells:
            builder.store(builder.load(total), pointer, align=4)

    @intrinsic
    def multiply_tile(
        _: Any, target: Any, stride: Any, left: Any, row: Any, step: Any, panel: Any, depth: Any, add: Any
    ) -> Any:
        """Write or add `left[row_count, depth] @ panel[depth, PANEL_WIDTH]` to `target`."""
        return types.void(*[types.int64] * 7, types.boolean), generate

    return multiply_tile


multiply_full_tile, multiply_four_rows, multiply_one_row = map(_define_tile_product, (TILE_ROWS, 4, 1))


@intrinsic
def get_float_pointer(_: Any, address: Any) -> Any:
    """Cast the int64 `address` to a float32 pointer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return get_pointer(builder, _FLOAT, *arguments)

    return types.CPointer(types.float32)(types.int64), generate


@intrinsic
def copy_panel_row(_: Any, target: Any, source: Any) -> Any:
    """Copy PANEL_WIDTH floats from the address `source` to the address `target`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (get_pointer(builder, ir.VectorType(_FLOAT, PANEL_WIDTH), a) for a in arguments)
        builder.store(builder.load(source, align=4), target, align=4)

    return types.void(types.int64, types.int64), generate


@intrinsic
def transpose_block(_: Any, target: Any, target_stride: Any, source: Any, source_stride: Any) -> Any:
    """Copy a square of TRANSPOSE_SIDE floats, transposed."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def get_rows(address: Any, stride: Any) -> list[Any]:
            vector = ir.VectorType(_FLOAT, TRANSPOSE_SIDE)
            offsets = (builder.mul(_INT64(row), stride) for row in range(TRANSPOSE_SIDE))
            return [get_pointer(builder, vector, address, offset) for offset in offsets]

        rows = [builder.load(pointer, align=4) for pointer in get_rows(*arguments[2:])]
        for bit in (1, 2, 4):  # each pass swaps one bit of the row index with that of the column index
            low = [TRANSPOSE_SIDE + c - bit if c & bit else c for c in range(TRANSPOSE_SIDE)]
            high = [TRANSPOSE_SIDE + c if c & bit else c + bit for c in range(TRANSPOSE_SIDE)]
            rows = [
                _shuffle(builder, rows[row & ~bit], rows[row | bit], high if row & bit else low)
                for row in range(TRANSPOSE_SIDE)
            ]
        for row, pointer in zip(rows, get_rows(*arguments[:2]), strict=True):
            builder.store(row, pointer, align=4)

    return types.void(*[types.int64] * 4), generate


@intrinsic
def multiply_add_128(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """`first * second + addend` modulo 2**128, for pairs of a high and a low uint64."""
    pair = types.UniTuple(types.uint64, 2)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def join(words: Any) -> Any:
            high, low = (builder.zext(builder.extract_value(words, index), _INT128) for index in (0, 1))
            return builder.or_(builder.shl(high, _INT128(64)), low)

        first, second, addend = map(join, arguments)
        result = builder.add(builder.mul(first, second), addend)
        words = [builder.trunc(value, _INT64) for value in (builder.lshr(result, _INT128(64)), result)]
        return context.make_tuple(builder, pair, words)

    return pair(pair, pair, pair), generate
