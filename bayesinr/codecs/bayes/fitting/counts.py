"""Fitting the tables of counts that give a `bayes` file's side information its probabilities.

Each kind of symbol has a table, whose axes are two contexts and then the symbol's value. The fit
keeps a fading *tally* of the symbols that the encoder chooses. A row of counts is its tally, plus
some imagined symbols from the probabilities that the fit started with.
"""

import itertools

import numpy as np
import torch

from bayesinr.codecs.bayes.config import BayesNetwork
from bayesinr.codecs.bayes.field_prior import FieldPrior
from bayesinr.codecs.bayes.side_information import SideInformation
from bayesinr.entropy.adaptive import ROW_TOTAL, nearness
from bayesinr.priors.prior import Tensors
from bayesinr.training.ranks import Ranks

# A row has this many imagined symbols, or one for every four values of a large alphabet.
_IMAGINED_SYMBOLS = 24.0
_FITTED_START_GAIN = 4  # Counts from an earlier fit are trusted this many times as much.


class CountLearner:
    """The tallies of every table, over the steps of one fit."""

    def __init__(self, network: BayesNetwork, start: Tensors | None, ranks: Ranks) -> None:
        """Start from the counts among an earlier fit's tensors, or else from even probabilities."""
        self._ranks = ranks
        self._has_fitted_start = bool(start)
        self._tallies = {}
        self._first_probabilities = {}
        for name, shape in network.count_shapes.items():
            self._tallies[name] = np.zeros(shape)
            if start:
                self._first_probabilities[name] = start[name] / start[name].sum(2, keepdims=True)
            else:
                self._first_probabilities[name] = np.full(shape, 1 / shape[2])

    def learn(self, sides: list[SideInformation], prior: FieldPrior, retention: float) -> None:
        """Multiply the tallies by `retention`, and add the symbols that all processes chose."""
        batch_tallies = {name: np.zeros_like(tally) for name, tally in self._tallies.items()}
        for side in sides:
            for grid in itertools.chain(side.scale_grids(), side.tile_grids(prior)):
                neighbour_contexts = nearness(grid.symbols, grid.neighbour_weights)
                entries = (grid.contexts, neighbour_contexts, grid.symbols)
                np.add.at(batch_tallies[grid.table], entries, 1)
        for name, tally in batch_tallies.items():
            on_device = torch.tensor(tally, dtype=torch.float32, device=self._ranks.device)
            total = (self._ranks.mean(on_device) * self._ranks.count).cpu().numpy()
            self._tallies[name] = retention * self._tallies[name] + total

    def split_class(self, busy_class: int, idle_class: int) -> None:
        """Share one class's tallies evenly with another class, whose own are dropped."""
        both = [idle_class, busy_class]
        class_tallies = self._tallies["counts.class"]
        class_tallies[..., both] = class_tallies[..., [busy_class]] / 2
        turn_tallies = self._tallies["counts.turn"]
        turn_tallies[both] = turn_tallies[busy_class] / 2

    def tensors(self) -> Tensors:
        """Return the uint16 tables by name. Every row adds up to about `ROW_TOTAL`."""
        tables = {}
        for name, tally in self._tallies.items():
            first_probabilities = self._first_probabilities[name]
            imagined_count = max(_IMAGINED_SYMBOLS, tally.shape[2] / 4)
            if self._has_fitted_start:
                imagined_count *= _FITTED_START_GAIN
            else:
                # A row that has seen little leans mostly on what all the rows have seen.
                pooled = tally.sum((0, 1)) + 1
                first_probabilities = 0.9 * pooled / pooled.sum() + 0.1 * first_probabilities
            smoothed = tally + first_probabilities * imagined_count
            probabilities = smoothed / smoothed.sum(2, keepdims=True)
            tables[name] = np.rint(probabilities * ROW_TOTAL).clip(1, 65535).astype(np.uint16)
        return tables
