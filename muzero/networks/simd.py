"""Two numba intrinsics in explicit SIMD instructions, which its compiler does not generate by itself.

Both process LANE_COUNT adjacent floats at once. A `StridedView` locates those in a float32 array. Bounds are unchecked.
"""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from muzero import hardware

LANE_COUNT = 16 if hardware.has_cpu_feature("avx512_f") else 8
MATMUL_ROW_COUNT = 8  # enough independent accumulators to saturate the processor's FMA units

StridedView = tuple[np.ndarray, int, int, int]  # the array, the offset, the row stride and the column stride, in floats

_VECTOR_TYPE = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INDEX_TYPE = ir.IntType(64)
_FMA_FLAGS = ("contract",)


class _ViewAccessor:
    """Emits the LLVM instructions that read and write a `StridedView` at a row and a column index."""

    def __init__(self, context: BaseContext, builder: ir.IRBuilder, view_type: types.BaseTuple, view: ir.Value) -> None:
        array, *layout = cgutils.unpack_tuple(builder, view)
        offset, *self._strides = (
            context.cast(builder, *pair, types.int64) for pair in zip(layout, view_type[1:], strict=True)
        )
        self._builder = builder
        self._base_address = builder.gep(context.make_array(view_type[0])(context, builder, array).data, [offset])

    def _compute_address(self, *indices: int | ir.Value) -> ir.Value:
        address = self._base_address
        for index, stride in zip(indices, self._strides, strict=True):
            offset = self._builder.mul(_INDEX_TYPE(index) if isinstance(index, int) else index, stride)
            address = self._builder.gep(address, [offset])
        return address

    def load_vector(self, *indices: int | ir.Value) -> ir.Value:
        pointer = self._builder.bitcast(self._compute_address(*indices), _VECTOR_TYPE.as_pointer())
        return self._builder.load(pointer, align=4)

    def broadcast_scalar(self, *indices: int | ir.Value) -> ir.Value:
        """Load one float into every lane."""
        scalar = self._builder.load(self._compute_address(*indices))
        vector = self._builder.insert_element(_VECTOR_TYPE(None), scalar, _INDEX_TYPE(0))
        return self._builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), LANE_COUNT)(None))

    def store_vector(self, vector: ir.Value, accumulate: bool, *indices: int) -> None:
        if accumulate:
            vector = self._builder.fadd(self.load_vector(*indices), vector, flags=_FMA_FLAGS)
        pointer = self._builder.bitcast(self._compute_address(*indices), _VECTOR_TYPE.as_pointer())
        self._builder.store(vector, pointer, align=4)


def make_tile_transform(matrix: np.ndarray, accumulate: bool = False) -> Callable[[StridedView, StridedView], None]:
    """Return an intrinsic of `(source, target)` that writes `matrix @ source @ matrix.T` to `target`, in every lane.

    With `accumulate`, it adds the result to `target`.
    """

    def emit_matrix_product(builder: ir.IRBuilder, vectors: list[ir.Value]) -> list[ir.Value]:
        sums = []
        for row in matrix.tolist():
            # A sum that starts with a coefficient of 1 saves a multiplication.
            pairs = sorted(zip(row, vectors, strict=True), key=lambda pair: pair[0] != 1)
            total, *terms = (
                builder.fmul(vector, _VECTOR_TYPE([float(coefficient)] * LANE_COUNT), flags=_FMA_FLAGS)
                for coefficient, vector in pairs
                if coefficient
            )
            for term in terms:
                total = builder.fadd(total, term, flags=_FMA_FLAGS)
            sums.append(total)
        return sums

    def emit_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, views: list[ir.Value]) -> None:
        source, target = (_ViewAccessor(context, builder, *pair) for pair in zip(signature.args, views, strict=True))
        indices = range(matrix.shape[1])
        rows = [
            emit_matrix_product(builder, [source.load_vector(row, column) for column in indices]) for row in indices
        ]
        for column, vectors in enumerate(zip(*rows, strict=True)):
            for row, vector in enumerate(emit_matrix_product(builder, list(vectors))):
                target.store_vector(vector, accumulate, row, column)

    return intrinsic(lambda _, source, target: (types.void(source, target), emit_code))


def make_matmul_kernel(accumulate: bool = False) -> Callable[[StridedView, StridedView, StridedView, int], None]:
    """Return an intrinsic of `(left, right, target, depth)` that writes `left @ right` to `target`.

    `left` is [MATMUL_ROW_COUNT, depth], and `right` is [depth, LANE_COUNT]. With `accumulate`, it adds to `target`.
    """

    def emit_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]) -> None:
        left, right, target = (_ViewAccessor(context, builder, signature.args[k], values[k]) for k in range(3))
        accumulators = [cgutils.alloca_once_value(builder, _VECTOR_TYPE(None)) for _ in range(MATMUL_ROW_COUNT)]
        with cgutils.for_range(builder, values[3]) as loop:
            vector = right.load_vector(loop.index, 0)
            for row, accumulator in enumerate(accumulators):
                term = builder.fmul(left.broadcast_scalar(row, loop.index), vector, flags=_FMA_FLAGS)
                builder.store(builder.fadd(builder.load(accumulator), term, flags=_FMA_FLAGS), accumulator)
        for row, accumulator in enumerate(accumulators):
            target.store_vector(builder.load(accumulator), accumulate, row, 0)

    return intrinsic(lambda _, left, right, target, depth: (types.void(left, right, target, types.int64), emit_code))
