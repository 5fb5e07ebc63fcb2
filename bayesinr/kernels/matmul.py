"""Matrix multiplication for vector code. Nearly all the codecs' arithmetic goes through it.

The product is found one *tile* at a time: a block of a few rows and a few vectors' width, whose
sums stay in registers until they are complete. The functions here emit code, as `lanes` explains.
They use the CPU's own vector width, and not `Lanes`, so that a tile just fits its registers.
"""

from typing import Any, NamedTuple

from llvmlite import ir

from bayesinr.kernels.lanes import (
    FLOAT,
    I16,
    I32,
    Array,
    Int,
    Variable,
    broadcast,
    call_intrinsic,
    cpu_features,
    current_builder,
    steps,
)

ROW_MULTIPLE = 8  # Every CPU's tile has a height that divides this.
_TILE_VECTORS = 3  # A tile's width. With its rows, they fill three quarters of the registers.


class _Operands(NamedTuple):
    """What all the tiles of one product share. `multiply` explains the fields."""

    left: Array
    right: Array
    sums: Array
    inner: Int
    skipped: Int
    may_fuse: bool
    tile_rows: int


def multiply(
    left: Array,
    right: Array,
    sums: Array,
    rows: Int,
    inner: Int,
    columns: Int | int,
    *,
    skipped: Int | int = 0,
    may_fuse: bool = True,
    most_tile_rows: int = ROW_MULTIPLE,
) -> None:
    """Emit `sums = left[:rows, :inner] @ right[skipped:][:inner, :columns]`, with float32 sums.

    The arrays need room for `rows` rounded up to `ROW_MULTIPLE`, and `columns` is a multiple of 16.
    The operands are both float32 or both int16. With int16, `inner` is even, and `right` has each
    two of its rows interleaved as one. Without `may_fuse`, each product and each sum is rounded,
    in order, so that all machines agree. A lower `most_tile_rows` wastes less on a few rows.
    """
    lanes, tile_rows = _tile_shape()
    tile_rows = min(tile_rows, most_tile_rows)
    operands = _Operands(left, right, sums, inner, Int(skipped), may_fuse, tile_rows)
    widest = _TILE_VECTORS
    if lanes == 8 and (left.is_integer or not may_fuse):
        # A product that is not fused needs a register of its own. Of AVX2's sixteen, that would
        # push one of the sums out to memory, which takes half as long again.
        widest -= 1

    # The widest tiles take as many columns as they can, and narrower ones take the rest.
    columns_done = Int(0)
    for vectors in range(widest, 0, -1):
        width = vectors * lanes
        stop = columns_done + (Int(columns) - columns_done) // width * width
        for first_column in steps(stop, width, columns_done):
            for first_row in steps(rows, tile_rows):
                _multiply_tile(operands, first_row, first_column, vectors)
        columns_done = stop
        if isinstance(columns, int) and columns % (widest * lanes) % width == 0:
            break  # No column is left, so no code is needed for narrower tiles.


def _tile_shape() -> tuple[int, int]:
    """Return how many float32 one of the CPU's vectors holds, and how many rows a tile has."""
    features = cpu_features()
    if "+avx512bw" in features:
        return 16, 8
    if "+avx2" in features:
        return 8, 4
    return 4, 4


def _multiply_tile(operands: _Operands, first_row: Int, first_column: Int, vectors: int) -> None:
    """Emit the code that finds and stores one tile of the product, `vectors` vectors wide."""
    builder = current_builder()
    lanes, _ = _tile_shape()
    is_integer = operands.left.is_integer
    float_vector = ir.VectorType(FLOAT, lanes)
    if is_integer:  # Two int16 travel together, in the room of one float32.
        per_lane, lane_type = 2, I32
        operand_type = ir.VectorType(I16, 2 * lanes)
    else:
        per_lane, lane_type = 1, FLOAT
        operand_type = float_vector
    zero = ir.Constant(ir.VectorType(lane_type, lanes), None)
    totals = [[Variable(zero) for _ in range(vectors)] for _ in range(operands.tile_rows)]

    for term in steps(operands.inner // per_lane):
        right_vectors = []
        for vector in range(vectors):
            index = term + operands.skipped, (first_column + vector * lanes) * per_lane
            right_vectors.append(operands.right.read(index, operand_type, lanes * per_lane))
        for row, row_totals in enumerate(totals):
            factor = operands.left.read((first_row + row, term * per_lane), lane_type, per_lane)
            left = builder.bitcast(broadcast(factor, lanes), operand_type)
            for total, right in zip(row_totals, right_vectors, strict=True):
                if is_integer:
                    total.value = builder.add(total.value, _pair_products(left, right, lanes))
                elif operands.may_fuse:
                    total.value = call_intrinsic("fmuladd", left, right, total.value)
                else:
                    total.value = builder.fadd(total.value, builder.fmul(left, right))
        last_block = builder.block
    if vectors == _TILE_VECTORS and not is_integer:  # Such a tile leaves few registers free.
        _keep_rolled(last_block)

    for row, row_totals in enumerate(totals):
        for vector, total in enumerate(row_totals):
            value = builder.sitofp(total.value, float_vector) if is_integer else total.value
            operands.sums.write((first_row + row, first_column + vector * lanes), value, lanes)


def _keep_rolled(last_block: Any) -> None:
    """Stop LLVM from unrolling the loop that this block ends, which would push sums to memory."""
    module = last_block.module
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    # A loop's description starts with itself. The name only keeps it apart from other loops'.
    description = module.add_metadata([module.get_unique_name("loop"), hint])
    description.operands = (description, hint)
    last_block.terminator.set_metadata("llvm.loop", description)


def _pair_products(left: Any, right: Any, lanes: int) -> Any:
    """Return the products of two int16 vectors, with each two neighbours added, as `lanes` int32.

    LLVM recognises this pattern, and most CPUs have one instruction for it.
    """
    builder = current_builder()
    widened = ir.VectorType(I32, 2 * lanes)
    products = builder.mul(builder.sext(left, widened), builder.sext(right, widened))
    even_places = ir.Constant(ir.VectorType(I32, lanes), list(range(0, 2 * lanes, 2)))
    odd_places = ir.Constant(ir.VectorType(I32, lanes), list(range(1, 2 * lanes, 2)))
    even = builder.shuffle_vector(products, products, even_places)
    odd = builder.shuffle_vector(products, products, odd_places)
    return builder.add(even, odd)
