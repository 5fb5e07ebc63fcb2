"""The matrix product that does nearly all the work, with its sums held in registers."""

from typing import Any

from llvmlite import ir

from bayesinr.kernels.lanes import (
    FLOAT,
    I16,
    I32,
    Array,
    Held,
    Int,
    cpu_features,
    emitter,
    maths,
    spread,
    steps,
)

ROW_MULTIPLE = 8
_VECTORS = 3  # Across a tile. With its rows, they fill three quarters of the registers.


def _registers() -> tuple[int, int]:
    """The lanes of one of the CPU's vectors, and the rows of a tile."""
    features = cpu_features()
    return (16, 8) if "+avx512bw" in features else (8 if "+avx2" in features else 4, 4)


def _pair_products(left: Any, right: Any, lanes: int) -> Any:
    """Widen int16, multiply, and add neighbours: most CPUs have one instruction for this."""
    builder, wide = emitter(), ir.VectorType(I32, 2 * lanes)
    products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
    halves = (ir.Constant(ir.VectorType(I32, lanes), [*range(n, 2 * lanes, 2)]) for n in (0, 1))
    return builder.add(*(builder.shuffle_vector(products, products, half) for half in halves))


def _tile(
    left: Array,
    right: Array,
    sums: Array,
    top: Int,
    first: Int,
    inner: tuple[Int, Int],
    vectors: int,
    fuses: bool,
) -> None:
    builder, (lanes, rows), whole = emitter(), _registers(), left.is_whole
    floats, pack = ir.VectorType(FLOAT, lanes), 2 if whole else 1
    operand = ir.VectorType(I16, 2 * lanes) if whole else floats
    zero = ir.Constant(ir.VectorType(I32, lanes) if whole else floats, None)
    totals = [[Held(zero) for _ in range(vectors)] for _ in range(rows)]
    start, count = inner
    for k in steps(count // pack):
        columns = [
            right.read((k + start, (first + n * lanes) * pack), operand, lanes * pack)
            for n in range(vectors)
        ]
        for row, held in enumerate(totals):
            one = left.read((top + row, k * pack), I32 if whole else FLOAT, pack)
            repeated = builder.bitcast(spread(one, lanes), operand)
            for total, column in zip(held, columns, strict=True):
                if whole:
                    total.value = builder.add(total.value, _pair_products(repeated, column, lanes))
                elif fuses:
                    total.value = maths("fmuladd", repeated, column, total.value)
                else:
                    total.value = builder.fadd(total.value, builder.fmul(repeated, column))
    for row, held in enumerate(totals):
        for n, total in enumerate(held):
            value = builder.sitofp(total.value, floats) if whole else total.value
            sums.write((top + row, first + n * lanes), value, lanes)


def multiply(
    left: Array,
    right: Array,
    sums: Array,
    rows: Int,
    inner: Int,
    columns: Int | int,
    skipped: Int | int = 0,
    fuses: bool = True,
) -> None:
    """`sums = left[:rows, :inner] @ right[skipped:][:inner, :columns]`, in float32.

    Rows are taken up to a multiple of `ROW_MULTIPLE`, and `columns` is a multiple of 16. With
    int16, `inner` is even, and `right` has each two of its rows interleaved as one. Unless it
    `fuses`, each product and each sum is rounded, in order, so that all machines agree.
    """
    lanes, height = _registers()
    # A product that is not fused needs a register of its own. Of AVX2's sixteen, that would push
    # one of the sums out to memory, which takes half as long again.
    done, most = Int(0), _VECTORS - (lanes == 8 and (left.is_whole or not fuses))
    for vectors in range(most, 0, -1):
        width = vectors * lanes
        stop = done + (Int(columns) - done) // width * width
        for first in steps(stop, width, done):
            for top in steps(rows, height):
                _tile(left, right, sums, top, first, (Int(skipped), inner), vectors, fuses)
        done = stop
        if isinstance(columns, int) and columns % (most * lanes) % width == 0:
            break
