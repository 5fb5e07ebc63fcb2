"""Fitting the encoder's network, by regression on the step that refinement would take."""

from collections import defaultdict
from itertools import product

import numpy as np
import torch

from bayesinr.codecs.photo.architecture import lookahead_name
from bayesinr.codecs.photo.arithmetic import UNIT
from bayesinr.codecs.photo.decode import coded_siren
from bayesinr.codecs.photo.learning.examples import Example
from bayesinr.codecs.photo.learning.weights import STATES
from bayesinr.codecs.photo.model.lookahead import shifts_of
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.photo.quantiser import TrellisSearch
from bayesinr.codecs.photo.refine import moves_of, unseen_gradient
from bayesinr.codecs.photo.runs import CodedRun, RunLocation
from bayesinr.priors.prior import Tensors
from bayesinr.runtime.threads import Threads
from bayesinr.step_size import ERROR_WEIGHT
from bayesinr.training.ranks import Ranks
from bayesinr.training.soap import Soap

_KEPT_SHARES = 0.3, 1.0  # Of the finest level's sites, and of the others'.
_SITES = 1024  # Of each network, in a step.
_STEPS_AN_EXAMPLE, _MOST_STEPS, _RATE = 8, 800, 0.015
# Of the last shift and of refinement's move, in the next. Files are smallest a little short of
# where the moves would end.
_HELD_SHARE, _PACE = 0.8, 0.6

# By a network's name: some sites' features, and the shifts that would have been better.
Samples = defaultdict[str, list[tuple[np.ndarray, np.ndarray]]]


class _Recording(TrellisSearch):
    """A search that keeps the features that the lookahead read, and the shifts that it gave."""

    def __init__(self, example: Example) -> None:
        pyramid = analyse(example.planes)
        super().__init__(
            pyramid, example.canvas, Threads(), states=STATES, error_weight=ERROR_WEIGHT
        )
        self.slots = list[tuple[RunLocation, np.ndarray, np.ndarray]]()

    def shifts(self, slot: RunLocation, coded: CodedRun) -> np.ndarray:
        """Return the lookahead's shifts, and record them."""
        assert self.lookahead
        shifts = super().shifts(slot, coded)
        self.slots.append((slot, self.lookahead.features(slot, coded), shifts))
        return shifts


def add_samples(
    samples: Samples, networks: Networks, example: Example, rng: np.random.Generator
) -> None:
    """Code an example, and add a random share of its sites to `samples`."""
    search = _Recording(example)
    gradients = unseen_gradient(search, example.planes, networks, coded_siren(networks))
    for slot, features, shifts in search.slots:
        grad_band = gradients[slot.level][slot.band - 1].reshape(-1, 3)
        gradient = grad_band[slot.band_indices, slot.colours]
        better = _HELD_SHARE * shifts + _PACE * moves_of(gradient)
        kept = rng.random(len(shifts)) < _KEPT_SHARES[slot.level > 0]
        name = lookahead_name(
            networks.context(slot.level).name, slot.pass_number, slot.colours.start
        )
        if kept.any():
            samples[name].append((features[kept], better[kept]))


def fitted_lookahead(
    tensors: Tensors, samples: Samples, examples: int, rng: np.random.Generator
) -> Tensors:
    """Return the lookahead's tensors, fitted to the samples of this many examples.

    If there are no samples, or the fit diverges, there are none.
    """
    if not samples:
        return {}
    pairs = {
        name: [torch.from_numpy(np.concatenate(x)) for x in zip(*parts, strict=True)]
        for name, parts in samples.items()
    }
    names = map(".".join, product(pairs, ("expand", "project"), ("weight", "bias")))
    weights = {name: torch.tensor(tensors[name], requires_grad=True) for name in names}
    optimiser = Soap(weights.values(), Ranks(torch.device("cpu")), warm_steps=20)
    steps = min(_STEPS_AN_EXAMPLE * examples, _MOST_STEPS)
    for step in range(steps):
        with torch.enable_grad():
            misfit = torch.zeros(())
            for name, (features, wanted) in pairs.items():
                rows = torch.from_numpy(rng.integers(len(wanted), size=min(_SITES, len(wanted))))
                shifts = shifts_of(weights, name, features[rows].T / UNIT)
                misfit = misfit + (shifts - wanted[rows].T).square().sum()
            gradients = torch.autograd.grad(misfit, [*weights.values()])
        optimiser.step(gradients, _RATE, 1 - step / steps)
        optimiser.between_steps()
    fitted = {name: x.detach().numpy() for name, x in weights.items()}
    return fitted if all(np.isfinite(x).all() for x in fitted.values()) else {}
