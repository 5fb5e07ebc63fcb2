"""The context model's backward pass over one level of the wavelet pyramid.

Going forward, the model keeps a *state* at each position. Some *blocks*, networks that also read
the neighbours' states, open the level. Squares with nothing to code are skipped, six passes code
the detail bands a *run* of positions at a time, and two more blocks lead to a correction of the
decoded coefficients. This module goes through those stages in reverse.

`grad_x` is the gradient of the picture's cost, in nats, with respect to `x`, and an activation
counts as itself over `UNIT`. Rounding, and the limits that a few activations in a thousand meet,
count as a slope of 1. The features that compare a picture with its reference count as constants.
"""

import numpy as np

from bayesinr.codecs.photo import skip_blocks
from bayesinr.codecs.photo.arithmetic import SCALES, UNIT
from bayesinr.codecs.photo.gradient import kernels
from bayesinr.codecs.photo.gradient.tape import TapedLevel
from bayesinr.codecs.photo.layout import BEND_X, COEFFICIENT_FEATURES, PASSES, WEIGHTS
from bayesinr.codecs.photo.level import CORRECTION_SCALE, BlockRecord
from bayesinr.codecs.photo.pooling import stretched_blocks
from bayesinr.codecs.photo.quantiser import TrellisSearch
from bayesinr.codecs.photo.runs import CodedRun, RunRecord
from bayesinr.entropy.symbols import CERTAIN, COLOUR_STRIDE, TABLES
from bayesinr.kernels.lanes import LANES, aligned_zeros
from bayesinr.kernels.network import Network

_TABLES = kernels.DistributionTables(probabilities=TABLES.yes, scales=SCALES)
_LUMA_VALUE_WEIGHTS = np.s_[:, WEIGHTS::COLOUR_STRIDE]  # Each chroma's, in the chroma head.


class LevelGradient:
    """Carries a gradient back through a level's states, as that of the weights needs."""

    fits_scale = True  # Whether a distribution's scale also answers for how far its mean misses.

    def __init__(self, level: TapedLevel, search: TrellisSearch, grad_state: np.ndarray) -> None:
        """Start from the gradient of the level's last state, which is then updated in place."""
        self.level = level
        self.search = search
        self.networks = level.context
        self.grid = level.grid
        self.state_width = level.state.shape[1]
        self.grad_state = grad_state
        self.grad_planes = np.zeros_like(level.coded)

    def backpropagate(self) -> None:
        """Turn `grad_state` into the gradient of the state as it was before the opening blocks.

        `grad_planes` must first hold the gradient of the corrected bands. The level's records are
        used up.
        """
        if self.level.index:
            self._through_correction()
        while self.level.run_records:
            self._through_run(self.level.run_records.pop())
        if self.level.skips:
            self._through_skips(self.level.skips)
        for block in reversed(self.networks.openings):
            for record in reversed(self.level.block_records.pop()):
                self._through_block(block, record)

    def parent_state_gradient(self) -> np.ndarray:
        """Return the gradient of the coarser level's last state, after `backpropagate`."""
        parent = self.grid.parent
        grad_inherited = aligned_zeros((parent.size, self.state_width), np.float32)
        for y, x in np.ndindex(2, 2):
            children = self.grid.view(self.grad_state)[y::2, x::2]
            parent.view(grad_inherited, children.shape[:2])[:] += children
        return self.networks.inherit.back(grad_inherited)

    def _finish_run(
        self, record: RunRecord, grad: kernels.RunGradients, grad_block_inputs: np.ndarray
    ) -> None:
        """Take a run's finished gradients. A subclass may carry them on, and here they end."""

    def _taps(self, record: RunRecord, planes: np.ndarray) -> kernels.Taps:
        """Return where in `planes` the known values are that a run's means were made from."""
        offsets = self.level.tap_offsets(record.pass_number)
        return kernels.Taps(planes.reshape(-1, 3), record.run.positions, offsets)

    def _through_head(
        self, network: Network, grad_outputs: np.ndarray, positions: np.ndarray
    ) -> None:
        """Add to `grad_state` what comes back through a one-layer network that read the state."""
        network.back(grad_outputs, add_to=self.grad_state, at=positions)

    def _through_block(self, block: Network, record: BlockRecord) -> np.ndarray:
        """Take `grad_state` back through a block, and return the gradient of its inputs."""
        grad_inputs = block.back(self.grad_state, record.positions, replay=record.gates)
        block.unmix(grad_inputs, record.positions, self.level.cross_offsets, self.grad_state)
        return grad_inputs

    def _through_correction(self) -> None:
        """Take the corrected bands' gradient back through the correction and its two blocks."""
        colour_count = self.level.canvas.colour_count
        grad_bands = self.grad_planes[:BEND_X] * (CORRECTION_SCALE * UNIT)
        self.level.scale_up(grad_bands[:1])  # The low band's correction was multiplied by its step.
        grad_corrections = np.zeros((self.grid.size, LANES), np.float32)
        for number, grad_band in enumerate(grad_bands):
            grad_corrections[:, 3 * number : 3 * number + colour_count] = grad_band[
                :, :colour_count
            ]
        for phase in (1, 0):
            for record in reversed(self.level.block_records.pop()):
                positions = record.positions
                self._through_head(
                    self.networks.correct[phase], grad_corrections[positions], positions
                )
                self._through_block(self.networks.closing[phase], record)

    def _through_skips(self, skips: skip_blocks.Skips) -> None:
        """Take `grad_state` back through the skipped squares, and add their flags' nats."""
        self.networks.skip.back(
            self.grad_state,
            skips.positions,
            replay=skips.gates,
            add_to=self.grad_state,
            at=skips.positions,
        )
        sampled = skip_blocks.sampled_positions(self.grid)
        grad_outputs = np.zeros((*sampled.shape, LANES), np.float32)
        grad_outputs[..., :3] = _flag_gradient(skips, sampled.shape)
        self._through_head(self.networks.flag, grad_outputs.reshape(-1, LANES), sampled.ravel())

    def _through_run(self, record: RunRecord) -> None:
        """Take `grad_state` back through one run of a pass, and add its coefficients' nats."""
        positions, band_indices = record.run
        networks = self.networks.passes[record.pass_number]
        grad_band = self.grad_planes[PASSES[record.pass_number].band]
        grad = kernels.RunGradients(
            features=networks.absorb.back(self.grad_state, positions),
            values=grad_band.take(positions[: len(band_indices)], 0),
            means=np.zeros((len(positions), 3), np.float32),
        )
        # With a reference picture, a mean follows it by a trust: one for luma, and one for chroma.
        grad_trusts = np.zeros((len(positions), LANES), np.float32)
        if self.level.canvas.colour:
            self._through_chroma(record, grad, grad_trusts)

        grad_head = self._head_gradient(record, record.luma, grad)
        kernels.to_tap_weights(self._taps(record, self.level.coded), grad.means, grad_head)
        if record.inter:
            self._through_trust(record, grad.means, grad_trusts, grad_head)
        self._through_head(networks.luma, grad_head, positions)

        grad_inputs = self._through_block(
            networks.block, BlockRecord(positions, record.block_gates)
        )
        if record.inter:  # Only the weights of this network have a gradient, and not its inputs.
            self.networks.references[record.pass_number].refer.back(self.grad_state, positions)
        self._finish_run(record, grad, grad_inputs)

    def _head_gradient(
        self, record: RunRecord, coded: CodedRun, grad: kernels.RunGradients
    ) -> np.ndarray:
        """Return the gradient of the outputs that predicted luma or chroma, and add to `grad`."""
        in_band = slice(len(record.run.band_indices))
        grad_head = np.zeros(coded.head.shape, np.float32)
        luma = record.luma.rows(in_band)
        kernels.through_coding(coded.rows(in_band), luma, _TABLES, self.fits_scale, grad, grad_head)
        return grad_head

    def _through_chroma(
        self, record: RunRecord, grad: kernels.RunGradients, grad_trusts: np.ndarray
    ) -> None:
        """Go back through a run's chroma, and add to `grad_state`, `grad` and `grad_trusts`."""
        grad_head = self._head_gradient(record, record.chroma, grad)
        if record.inter:  # Chroma then followed luma less the trusted part of the reference's.
            from_reference = grad.means[:, 1:] * record.inter.luma / 4
            grad_head[_LUMA_VALUE_WEIGHTS] -= from_reference * record.inter.trusts[:, 1:]
            luma_weights = record.chroma.head[_LUMA_VALUE_WEIGHTS]
            grad_trusts[:, 1] -= (from_reference * luma_weights).sum(1) / UNIT
        network = self.networks.passes[record.pass_number].chroma
        grad_inputs = network.back(grad_head, replay=record.chroma_gates)
        # It read the state at the position alone, and then the features of the decoded luma.
        network.unmix(
            grad_inputs, record.run.positions, self.level.cross_offsets[:1], self.grad_state
        )
        grad_extras = grad_inputs[:, self.state_width :]
        grad.features[:, :COEFFICIENT_FEATURES] += grad_extras[:, :COEFFICIENT_FEATURES]

    def _through_trust(
        self,
        record: RunRecord,
        grad_means: np.ndarray,
        grad_trusts: np.ndarray,
        grad_head: np.ndarray,
    ) -> None:
        """Go back through the reference's part in the means, into `grad_head` and `grad_state`."""
        inter = record.inter
        reference = self.level.coded_reference
        assert inter is not None and reference is not None
        grad_reference_sums = (-grad_means * inter.trusts).astype(np.float32)
        kernels.to_tap_weights(self._taps(record, reference), grad_reference_sums, grad_head)

        by_colour = grad_means * inter.misses / UNIT
        grad_trusts[:, 0] += by_colour[:, 0]
        grad_trusts[:, 1] += by_colour[:, 1] + by_colour[:, 2]
        trusts = inter.trusts[:, :2]
        grad_trusts[:, :2] *= trusts * (1 - trusts)  # The slope of the sigmoid.
        network = self.networks.references[record.pass_number].trust
        self._through_head(network, grad_trusts, record.run.positions)


def _flag_gradient(skips: skip_blocks.Skips, sampled_shape: tuple[int, ...]) -> np.ndarray:
    """Return the gradient of the skip flags' nats for their network's outputs, (rows, columns, 3).

    A flag's logit is a bias, plus a weight for each of the flags to its left and above. Each of
    those three is the mean of an output over the square's sampled positions.
    """
    padded = np.pad(skips.flags, ((1, 0), (1, 0)))
    terms = np.stack([np.ones_like(skips.flags), padded[1:, :-1], padded[:-1, 1:]], 2)
    logits = (skips.logits * terms).sum(2)
    table_rows = ((logits >> 3) + len(TABLES.yes) // 2).clip(0, len(TABLES.yes) - 1)
    grad_logits = TABLES.yes[table_rows] / CERTAIN - skips.flags
    grad_outputs = grad_logits[..., None] * terms / skip_blocks.sample_counts(sampled_shape)
    return stretched_blocks(grad_outputs, skip_blocks.SAMPLED_SIDE, sampled_shape)
