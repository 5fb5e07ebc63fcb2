"""Vector code that moves values between lanes, to go from one layout of an array to another."""

from collections.abc import Sequence

from llvmlite import ir

from bayesinr.kernels.lanes import FLOAT, I32, I64, LANES, Array, Index, Lanes, current_builder


def _indices(numbers: Sequence[int]) -> ir.Constant:
    """Return the numbers of some lanes, as LLVM's shuffle takes them."""
    return ir.Constant(ir.VectorType(I32, len(numbers)), list(numbers))


def interleaved(first: Lanes, second: Lanes, third: Lanes) -> list[Lanes]:
    """Return the 48 values in three vectors: all three's first lanes, then their second, and on."""
    builder = current_builder()
    all_lanes = _indices(range(2 * LANES))
    front = builder.shuffle_vector(first.value, second.value, all_lanes)
    back = builder.shuffle_vector(third.value, third.value, all_lanes)
    order = [source * LANES + lane for lane in range(LANES) for source in range(3)]
    return [
        Lanes(builder.shuffle_vector(front, back, _indices(order[start : start + LANES])))
        for start in range(0, len(order), LANES)
    ]


def gathered_pairs(array: Array, indices: Sequence[Index]) -> Lanes:
    """Return the two neighbouring elements of a float32 array at each of eight indices."""
    builder = current_builder()
    pairs = ir.Constant(ir.VectorType(I64, LANES // 2), ir.Undefined)
    for number, index in enumerate(indices):
        pairs = builder.insert_element(pairs, array.read(index, I64, 2), I32(number))
    return Lanes(builder.bitcast(pairs, ir.VectorType(FLOAT, LANES)))
