"""Relative entropy coding with a trellis comes close to the KL bound."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bayesinr.entropy import adaptive, viterbi
from bayesinr.entropy.message import Message, Tails, table
from bayesinr.entropy.range_coder import RangeCoder


def encoded(message, mean, std):
    (search := viterbi.Search(message)).settle(mean, std)
    return search.stream


def log_ratio(values, mean, std):
    return (stats.norm.logpdf(values, mean, std) - stats.norm.logpdf(values)).sum(-1)


@pytest.mark.parametrize("tails", Tails)
@pytest.mark.parametrize("shares", [[1] * 9, [1, 9, 2, 1, 7, 1], [1] * 30])
def test_the_search_matches_brute_force(shares, tails):
    """The stream is longer than the state, so that paths merge. Some posteriors are wide."""
    rng, message = np.random.default_rng(len(shares)), Message(np.array(shares), 13, 10, tails)
    mean, std = rng.normal(size=len(shares)), rng.uniform(0.2, 1.2, len(shares))
    streams = np.array([*itertools.product((0, 1), repeat=13)], np.uint8)
    best = log_ratio(np.array([*map(message.whitened, streams)]), mean, std).max()
    found = log_ratio(message.whitened(encoded(message, mean, std)), mean, std)
    assert found == pytest.approx(best, abs=0.01)


def gap_db(bits_each, state_bits, count=6000, stages=1):
    """Above the error at which a Gaussian's posterior has a KL of these bits."""
    x, noise = np.random.default_rng(0).normal(size=count), 4.0**-bits_each
    x, spread = x / x.std(), np.sqrt(1 - noise)
    message = Message(np.ones(count, int), int(bits_each * count), state_bits)
    search = viterbi.Search(message)
    for stage in range(1, stages + 1):
        search.settle(x * spread, np.full(count, noise**0.5), stop=count * stage // stages)
    assert len(search.stream) == bits_each * count
    return 10 * np.log10(np.mean((spread * message.whitened(search.stream) - x) ** 2) / noise)


@pytest.mark.parametrize(
    ("bits_each", "most_db"), [(0.25, 0.1), (1, 0.25), (2, 0.33), (4, 0.5), (9, 3.7), (20, 3.7)]
)
def test_its_distance_from_the_kl_bound(bits_each, most_db):
    assert 0 < gap_db(bits_each, 16) < min(most_db, gap_db(bits_each, 11))


def test_stages_lose_almost_nothing():
    assert gap_db(1, 12, stages=17) == pytest.approx(gap_db(1, 12), abs=0.02)


def test_the_light_table_is_gaussian_and_every_state_reaches_both_sides():
    old = np.arange(20_000)
    assert stats.kstest(table(Tails.LIGHT, 0, 0 * old, old), "norm").pvalue > 0.01
    assert (table(Tails.LIGHT, 1, 0 * old, old) * table(Tails.LIGHT, 1, 0 * old + 1, old) < 0).all()


@settings(max_examples=40)
@given(st.lists(st.sampled_from([1, 9, 2**20]), min_size=1, max_size=20), st.integers(0, 900))
def test_any_bits_can_be_a_budget_whatever_the_posterior(shares, bits):
    message, rng = Message(np.array(shares), bits, 10), np.random.default_rng(bits)
    mean, std = rng.choice([0, 1e-9, 3, 1e30, np.nan], (2, len(shares)))
    stream = encoded(message, mean, std)
    assert len(stream) == bits and np.abs(message.whitened(stream)).max() < 30


@settings(max_examples=40)
@given(st.integers(1, 6), st.integers(1, 6), st.integers(2, 40), st.binary(max_size=6))
def test_a_grid_round_trips_whatever_bits_follow_it(rows, columns, alphabet, following):
    rng = np.random.default_rng(alphabet)
    symbols, given = (
        rng.integers(alphabet, size=(rows, columns)),
        rng.integers(2, size=(rows, columns)),
    )
    model = rng.choice([1, 65535], (2, alphabet, alphabet)), given, np.arange(alphabet)
    adaptive.code_grid(writer := RangeCoder(), *model, symbols)
    plain = np.unpackbits(np.frombuffer(following, np.uint8))
    reader = RangeCoder(np.packbits(np.append(writer.written_bits(), plain)).tobytes())
    adaptive.code_grid(reader, *model, back := np.zeros_like(symbols))
    assert (back == symbols).all() and (reader.bits_after()[: len(plain)] == plain).all()


def test_the_chooser_and_the_coder_agree_on_a_symbol_s_neighbours():
    """Only the rows that `nearness` names make these symbols cheap."""
    symbols, weights = np.random.default_rng(0).integers(64, size=(3, 3)), 9 * np.arange(64)
    counts = np.ones((1, weights[-1] + 1, 64), int)
    counts[0, adaptive.nearness(symbols, weights), symbols] = 65535
    adaptive.code_grid(writer := RangeCoder(), counts, np.zeros((), int), weights, symbols)
    assert len(writer.written_bits()) < 5
