"""Mode decision: choosing the side information under which a picture costs the fewest nats.

The side information sets the prior of each tile's weights, with the symbols that `layout.py`
describes. A choice costs the nats of the weights under it, plus the nats of naming it. The work has
two stages, so that a search over noise levels need not repeat the slow one:

1. `choose_orientations` gives each tile a basis, and a *turn* (a rotation or reflection) of it.
2. `choose_side_information` adds the *profiles* of variances, the *boost* that widens them, the
   *tilts* of the colour axes, the *scales* of the tiles' means, and *spikes* for outlying weights.

The cost of naming a choice depends on the neighbouring tiles' choices. So each stage runs for
several *rounds*, and a round chooses every tile given its neighbours in the round before.
"""

import numpy as np

from bayesinr.codecs.bayes.coarse_field import LOG_VARIANCE_PER_SCALE
from bayesinr.codecs.bayes.layout import (
    BASIS,
    BOOSTS,
    NO_TILT,
    PROFILE,
    SCALES,
    SLOPES,
    SYMBOLS,
    TILT_U,
    TURN,
    TURNS,
    scale_context,
)
from bayesinr.codecs.bayes.noise import noise_of
from bayesinr.codecs.bayes.search.analysis import TiledPictures
from bayesinr.codecs.bayes.search.rate_models import Choices
from bayesinr.codecs.bayes.side_information import (
    LEAST_SPIKE_BITS,
    MOST_SPIKE_BITS,
    SideInformation,
)
from bayesinr.codecs.bayes.tiles import BasisGroup, group_by_basis, tilt_colours
from bayesinr.codecs.bayes.variances import coded_variances
from bayesinr.kernels.product import product

USUAL_ROUNDS = 3
# The profiles cover fine detail up to this RMS, in units of the noise. A rougher tile is boosted.
_ROUGHEST_UNBOOSTED = 8.0
# A weight whose square is more than this many times its variance is cheaper as a spike.
_SPIKE_THRESHOLD = 22.0


def choose_orientations(
    tiled: TiledPictures, noise_indices: list[int], noise: float, rounds: int = USUAL_ROUNDS
) -> None:
    """Choose each tile's basis and turn by its luma, and set them in `tiled`.

    `noise_indices` has each picture's, and `noise` is the noise's standard deviation in the
    pictures' units. The choices also suit any noise that is near this one.
    """
    costs = tiled.costs
    _, gains = _boosts_and_gains(tiled, noise)
    luma = tiled.vectors[:, :1] * gains[:, None, None]
    bases, turns = np.divmod(costs.shortlist(luma[:, 0], tiled.threads), TURNS)
    weight_nats = _candidate_nats(tiled, luma, bases, turns)

    # The first round knows no neighbours, so it takes those that would suit each choice best.
    counts = costs.count_model
    naming_nats = counts.least_class_nats[bases] + counts.turn_nats[bases, turns]
    symbols = np.zeros((SYMBOLS, tiled.tile_count), np.int64)
    every_tile = np.arange(tiled.tile_count)
    for round_number in range(rounds):
        if round_number > 0:
            previous = _as_choices(tiled, symbols, noise_indices)
            naming_nats = costs.rate_model.luma_nats(previous, bases, turns)
        cheapest = (weight_nats + naming_nats).reshape(tiled.tile_count, -1).argmin(1)
        candidates, profiles = np.divmod(cheapest, tiled.prior.network.profiles)
        symbols[BASIS] = bases[every_tile, candidates]
        symbols[TURN] = turns[every_tile, candidates]
        symbols[PROFILE] = profiles
    tiled.set_orientations(symbols[BASIS], symbols[TURN])


def choose_side_information(
    tiled: TiledPictures, noise_index: int, rounds: int = USUAL_ROUNDS
) -> SideInformation:
    """Return all the side information of one picture, in 8-bit levels, whose tiles are oriented."""
    (side,) = choose_all_but_spikes(tiled, [noise_index], noise_of(noise_index), rounds)
    weights = np.append(
        tiled.ideal_coarse_weights(noise_index).astype(np.float32), tiled.ideal_tile_weights(side)
    )
    relative_squares = np.square(weights, out=weights)
    relative_squares /= coded_variances(side.log_variances(tiled.prior))
    side.spike_places = np.flatnonzero(relative_squares > _SPIKE_THRESHOLD).astype(np.int64)
    # One more bit multiplies a variance by 4, and a spike brings it to about the weight's square.
    bits = np.rint(np.log2(relative_squares[side.spike_places]) / 2)
    side.spike_bits = bits.clip(LEAST_SPIKE_BITS, MOST_SPIKE_BITS).astype(np.int64)
    return side


def choose_all_but_spikes(
    tiled: TiledPictures, noise_indices: list[int], noise: float, rounds: int = USUAL_ROUNDS
) -> list[SideInformation]:
    """Return each picture's side information without any spikes, once the tiles are oriented.

    `noise_indices` has each picture's, and `noise` is in the pictures' units.
    """
    choices = _choose_tile_symbols(tiled, noise_indices, noise, rounds)
    sides = []
    for picture, noise_index in enumerate(noise_indices):
        side = SideInformation.blank(noise_index, tiled.grid, tiled.coarse)
        side.scales = _choose_scales(tiled, tiled.means[picture] / noise, noise_index)
        side.set_symbols(choices.symbols[:, picture].copy(), tiled.prior)
        sides.append(side)
    return sides


def _as_choices(tiled: TiledPictures, symbols: np.ndarray, noise_indices: list[int]) -> Choices:
    """Return a view of (8, tiles) symbols that is arranged by picture, row and column."""
    by_picture = symbols.reshape(SYMBOLS, tiled.picture_count, *tiled.grid)
    return Choices(by_picture, np.array(noise_indices))


def _boosts_and_gains(tiled: TiledPictures, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each tile's boost, and the factor that brings its values to its profiles' units.

    Each step of a boost doubles the standard deviations, so the factor halves.
    """
    excess = np.maximum(tiled.roughness / (noise * _ROUGHEST_UNBOOSTED), 1)
    boosts = np.ceil(np.log2(excess)).clip(max=BOOSTS - 1).astype(int)
    gains = 1 / (noise * 2.0**boosts)
    return boosts, gains.astype(np.float32)


def _candidate_nats(
    tiled: TiledPictures, luma: np.ndarray, bases: np.ndarray, turns: np.ndarray
) -> np.ndarray:
    """Return (tiles, candidates, profiles): the cost of the luma weights under each candidate.

    `luma` is the tiles' vectors, (tiles, 1, vector), in the profiles' units. `bases` and `turns`
    are (tiles, candidates).
    """
    costs = tiled.costs
    candidate_count = bases.shape[1]
    nats = np.empty((bases.size, tiled.prior.network.profiles), np.float32)

    def cost_group(group: BasisGroup) -> None:
        """Fill in the nats of some candidates that share a basis. They count through all tiles."""
        basis, candidates = group
        turned = costs.turn_vectors(luma[candidates // candidate_count], turns.ravel()[candidates])
        weights = product(turned[:, 0], costs.analysis_matrices[basis])
        nats[candidates] = costs.luma.nats(basis, weights)

    tiled.threads.map(cost_group, group_by_basis(bases.ravel()))
    return nats.reshape(*bases.shape, -1)


def _tilt_options(tiled: TiledPictures, noise: float) -> np.ndarray:
    """Return (options, 2, tiles): the pairs of tilts that are worth trying in each tile.

    The first option is no tilt, and is a grey picture's only one. The second fits the tile itself.
    The third mostly fits the tiles above and to the left, and so is cheap to name.
    """
    no_tilt = np.full((2, tiled.tile_count), NO_TILT)
    if not tiled.has_colour:
        return no_tilt[None]

    # Least squares gives each chroma's slope: its product with luma, over luma's with itself.
    coefficients = tiled.coefficients
    products = np.einsum("tps,ts->pt", coefficients, coefficients[:, 0]) / noise**2
    products[0] += 1  # So a flat tile gets no tilt.
    # A tile's vote grows with its luma's length and not its energy, so no one tile dominates.
    votes = (products / np.sqrt(products[0])).reshape(3, tiled.picture_count, *tiled.grid)
    votes = np.pad(votes, [(0, 0), (0, 0), (1, 0), (1, 0)])
    pooled = votes[..., 1:, 1:] / 2 + votes[..., :-1, 1:] + votes[..., 1:, :-1]
    return np.stack([no_tilt, _nearest_tilts(products), _nearest_tilts(pooled.reshape(3, -1))])


def _nearest_tilts(products: np.ndarray) -> np.ndarray:
    """Return the (2, tiles) tilts nearest to the slopes that (3, tiles) products with luma give."""
    midpoints = np.convolve(SLOPES, [0.5, 0.5], "valid")
    return np.searchsorted(midpoints, products[1:] / products[0])


def _profile_nats(
    tiled: TiledPictures, gains: np.ndarray, tilt_options: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return what each tile's weights cost under each option of tilts and each profile.

    Luma's nats are (options, tiles, profiles). The chromas' are (options, tiles, 2, chroma
    profiles), and are 0 in a grey picture. `gains` brings each tile to the profiles' units.
    """
    costs = tiled.costs
    network = tiled.prior.network
    by_option = (len(tilt_options), tiled.tile_count)
    luma_nats = np.empty((*by_option, network.profiles), np.float32)
    chroma_nats = np.zeros((*by_option, 2, network.chroma_profiles), np.float32)

    def cost_group(group: BasisGroup) -> None:
        """Fill in the nats of some tiles that share a basis."""
        basis, tiles = group
        untilted = tiled.coefficients[tiles] * gains[tiles, None, None]
        for option, tilts in enumerate(tilt_options):
            weights = untilted if option == 0 else tilt_colours(untilted, tilts[:, tiles])
            luma_nats[option, tiles] = costs.luma.nats(basis, weights[:, 0])
            if tiled.has_colour:
                chroma_nats[option, tiles] = costs.chroma.nats(basis, weights[:, 1:])

    tiled.threads.map(cost_group, group_by_basis(tiled.bases))
    return luma_nats, chroma_nats


def _choose_tile_symbols(
    tiled: TiledPictures, noise_indices: list[int], noise: float, rounds: int
) -> Choices:
    """Return all eight symbols of every tile, keeping the basis and the turn that it has."""
    rate_model = tiled.costs.rate_model
    boosts, gains = _boosts_and_gains(tiled, noise)
    tilt_options = _tilt_options(tiled, noise)
    luma_nats, chroma_nats = _profile_nats(tiled, gains, tilt_options)

    # The first round's neighbours have the profiles that fit them best with no tilt.
    luma_profiles = luma_nats[0].argmin(1)
    chroma_profiles = chroma_nats[0].argmin(2).T
    symbols = np.vstack(
        [tiled.bases, tiled.turns, luma_profiles, boosts, chroma_profiles, tilt_options[-1]]
    )
    every_tile = np.arange(tiled.tile_count)
    for _ in range(rounds):
        previous = _as_choices(tiled, symbols, noise_indices)
        naming_nats = rate_model.luma_nats(previous, tiled.bases[:, None], tiled.turns[:, None])
        luma_totals = luma_nats + naming_nats[:, 0]

        # Each option of tilts gets its own best profiles, and then the cheapest option wins.
        option_symbols = np.stack([symbols] * len(tilt_options))
        option_symbols[:, PROFILE] = luma_totals.argmin(2)
        option_symbols[:, TILT_U:] = tilt_options
        option_nats = luma_totals.min(2)
        if tiled.has_colour:
            for option in range(len(tilt_options)):
                option_nats[option] += rate_model.choose_chroma(
                    previous, option_symbols[option], chroma_nats[option]
                )
        cheapest = option_nats.argmin(0)
        symbols = np.ascontiguousarray(option_symbols[cheapest, :, every_tile].T)
    return _as_choices(tiled, symbols, noise_indices)


def _choose_scales(tiled: TiledPictures, means: np.ndarray, noise_index: int) -> list[np.ndarray]:
    """Return the cheapest scale for every block of the coarse field, as (planes, blocks) by depth.

    `means` is one picture's tiles' means, (planes, rows, columns), in units of the noise.
    """
    coarse = tiled.coarse
    weights_by_depth = coarse.split(coarse.analyse(means))
    naming_nats = tiled.costs.count_model.nats["counts.scale"][:, 0]
    rises = LOG_VARIANCE_PER_SCALE * np.arange(SCALES)
    scales = []
    for number, depth in enumerate(coarse.depths):
        # (weights, scales)
        variances = coded_variances(depth.log_variances_at_scale_zero(noise_index)[:, None] + rises)
        blocks = depth.block_of_weight
        nats = np.zeros((coarse.planes, np.prod(depth.blocks), SCALES))
        for plane, weights in enumerate(weights_by_depth[number]):
            weight_nats = (np.log(variances) + weights[:, None] ** 2 / variances) / 2
            np.add.at(nats[plane], blocks, weight_nats)
            nats[plane] += naming_nats[scale_context(number, plane)]
        scales.append(nats.argmin(2))
    return scales
