"""What naming each choice of side information would cost, given the neighbours' last choices.

A prior has tables of counts, and may have a hyperprior network in their place.
"""

from typing import NamedTuple, Protocol

import numpy as np

from bayesinr.codecs.bayes.field import Field, by_basis
from bayesinr.codecs.bayes.hyperprior import UNIT, Hyperprior, near_rows
from bayesinr.codecs.bayes.layout import BASIS, BOOST, PROFILE, TILT_U, TILT_V, TURN, TURNS, U, V
from bayesinr.entropy.adaptive import nearness
from bayesinr.kernels.product import product


class Choices(NamedTuple):
    symbols: np.ndarray  # (8, pictures, rows, columns), in the order of `layout.BASIS` and on.
    noise_indices: np.ndarray  # By picture.


class SideModel(Protocol):
    def luma_nats(self, last: Choices, bases: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """(tiles, candidates, profiles), for bases and turns of (tiles, candidates)."""

    def choose_chroma(self, last: Choices, own: np.ndarray, fits: np.ndarray) -> np.ndarray:
        """Set `U` and `V` in `own`, (8, tiles), and give the nats of all its chroma symbols.

        `fits` is (tiles, 2, profiles): the nats of the weights under each profile, which count too.
        """


class CountModel:
    def __init__(self, field: Field) -> None:
        self.field, shape = field, (field.network.bases, field.network.profiles)
        self.nats = {
            name: np.log(x.sum(2, keepdims=True) / x, dtype=np.float32)
            for name, x in field.counts.items()
        }
        self.class_nats = self.nats["counts.class"].reshape(-1, *shape)
        self.turn_nats = self.nats["counts.turn"].reshape(*shape, TURNS).swapaxes(1, 2)

    def _classes(self, symbols: np.ndarray) -> np.ndarray:
        return symbols[BASIS] * self.field.network.profiles + symbols[PROFILE]

    def luma_nats(self, last: Choices, bases: np.ndarray, turns: np.ndarray) -> np.ndarray:
        near = nearness(self._classes(last.symbols), self.field.activities).reshape(-1, 1)
        return self.class_nats[near, bases] + self.turn_nats[bases, turns]

    def choose_chroma(self, last: Choices, own: np.ndarray, fits: np.ndarray) -> np.ndarray:
        near = [nearness(x, np.arange(256)).ravel() for x in last.symbols[U:]]
        busy = self.field.activities[self._classes(own)] // 2
        own[U] = (u := fits[:, 0] + self.nats["counts.u"][busy, near[0]]).argmin(1)
        own[V] = (v := fits[:, 1] + self.nats["counts.v"][own[U], near[1]]).argmin(1)
        tilts = self.nats["counts.tilt_u"][busy, near[2], own[TILT_U]]
        tilts += self.nats["counts.tilt_v"][own[TILT_U], near[3], own[TILT_V]]
        return u.min(1) + v.min(1) + tilts


class NetworkModel:
    def __init__(self, field: Field, network: Hyperprior) -> None:
        self.field, self.rows = field, network.rows
        self.embeddings, self.heads = (x / np.float32(UNIT) for x in network[1:])

    def _start(self, last: Choices, kinds: int) -> np.ndarray:
        """(tiles, hidden): the sums from the noise, and from the neighbours' first kinds."""
        near = near_rows(self.rows, self.field.activities, last.symbols)[..., :kinds]
        noises = np.repeat(
            [*map(self.rows.of_noise, last.noise_indices)], len(near) // len(last.noise_indices)
        )
        sums = self.embeddings[noises]
        for rows in near.reshape(len(near), -1).T:
            sums += self.embeddings[rows]
        return sums

    def _nats(self, kind: int, sums: np.ndarray, bases: np.ndarray) -> np.ndarray:
        """(tiles, size), of each value of a symbol."""
        (size, head, _, is_by_basis), hidden = self.rows.plan[kind], np.maximum(sums, 0)
        logits = np.empty((len(sums), size), np.float32)
        for basis, tiles in by_basis(bases * is_by_basis):
            lines = self.heads[head + basis * size :][:size]
            logits[tiles] = product(hidden[tiles], lines[:, :-1].T) + lines[:, -1]
        logits -= logits.max(1, keepdims=True)
        return np.log(np.exp(logits).sum(1, keepdims=True)) - logits

    def _told(self, kind: int, symbols: np.ndarray, bases: np.ndarray) -> np.ndarray:
        size, _, own, is_by_basis = self.rows.plan[kind]
        return self.embeddings[own + is_by_basis * bases * size + symbols]

    def luma_nats(self, last: Choices, bases: np.ndarray, turns: np.ndarray) -> np.ndarray:
        sums, basis, turn = self._start(last, 2), bases.ravel(), turns.ravel()
        nats = np.take_along_axis(self._nats(BASIS, sums, bases[:, 0]), bases, 1).ravel()
        sums = sums.repeat(bases.shape[1], 0) + self._told(BASIS, basis, basis)
        nats += self._nats(TURN, sums, basis)[np.arange(len(turn)), turn]
        sums += self._told(TURN, turn, basis)
        return (self._nats(PROFILE, sums, basis) + nats[:, None]).reshape(*bases.shape, -1)

    def choose_chroma(self, last: Choices, own: np.ndarray, fits: np.ndarray) -> np.ndarray:
        sums, total = self._start(last, 6), np.zeros(len(fits), np.float32)
        for kind in range(len(own)):
            if kind > BOOST:
                nats = self._nats(kind, sums, own[BASIS])
                if kind in (U, V):
                    own[kind] = (nats := nats + fits[:, kind - U]).argmin(1)
                total += nats[np.arange(len(nats)), own[kind]]
            sums += self._told(kind, own[kind], own[BASIS])
        return total
