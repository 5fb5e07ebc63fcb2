"""The range coder gives back its bits, and spends about their entropy."""

import math

from hypothesis import given
from hypothesis import strategies as st

from bayesinr.entropy.range_coder import RangeCoder


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([1, 2, 300, 32768, 65535])), max_size=300))
def test_the_range_coder_round_trips_in_about_the_entropy(flags):
    writer = RangeCoder()
    for yes, probability in flags:
        writer.code_bit(yes, probability)
    data = writer.written()
    reader = RangeCoder(data)
    assert [reader.code_bit(False, probability) for _, probability in flags] == [
        x for x, _ in flags
    ]
    reader.expect_end()
    bits = sum(
        16 - math.log2(probability if yes else 65536 - probability) for yes, probability in flags
    )
    assert len(data) <= bits * 1.001 / 8 + 2
