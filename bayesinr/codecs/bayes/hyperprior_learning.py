"""Fitting the hyperprior to the side information that the field's fit chooses."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.codecs.bayes.config import BayesNetwork
from bayesinr.codecs.bayes.hyperprior import UNIT, near_rows
from bayesinr.codecs.bayes.layout import BASIS, NEAR_TILES, PROFILE, TURNS, U
from bayesinr.codecs.bayes.side_models import Choices
from bayesinr.priors.prior import Tensors
from bayesinr.training.ranks import Ranks

_KEPT_TILES, _BATCH = 2**19, 512
_USES = 4  # Of each tile, on average.
_WARM_STEPS = 400  # Before these, the counts choose better than it does.
_CATCHING_UP_STEPS = 40  # At a time, as fine-tuning starts. A short fit would else not move it.
_FIRST_STD = 0.05
_GRAINS = 128, 64  # Each table is rounded to multiples of these, so that it deflates well.
NAMES = ("hyperprior.embeddings", "hyperprior.heads")


class HyperpriorLearner:
    """Rows that are alike also share a part, so that a rare class learns from its kin.

    Those parts are added into the rows when they are written.
    """

    def __init__(self, network: BayesNetwork, start: Tensors, seed: int, ranks: Ranks) -> None:
        self.network, self.rows, self.ranks = network, network.hyperprior_rows, ranks
        self.rng, self.is_fresh, self.steps = np.random.default_rng(seed), NAMES[0] not in start, 0
        hidden = network.hyperprior_hidden
        own = (
            [start[name] / UNIT for name in NAMES]
            if not self.is_fresh
            else [
                self.rng.normal(0, _FIRST_STD, (self.rows.embeddings, hidden)),
                np.zeros((self.rows.heads, hidden + 1)),
            ]
        )
        self.own, self.shared = (
            [torch.tensor(x * share, dtype=torch.float32, device=ranks.device) for x in own]
            for share in (1, 0)
        )
        self.parameters = [x.requires_grad_() for x in (*self.own, *self.shared)]
        self.optimiser = torch.optim.AdamW(
            self.parameters, weight_decay=0.05, fused=ranks.device.type != "meta"
        )
        self.examples, self.seen = np.zeros((_KEPT_TILES, 9 + 6 * len(NEAR_TILES)), np.int32), 0
        self.kin: list[Tensor] = []

    @property
    def is_warm(self) -> bool:
        return not self.is_fresh or self.steps >= _WARM_STEPS

    def _kin_of(self, activities: np.ndarray) -> list[Tensor]:
        """For each row of the two tables, the row of the part that it shares."""
        embeddings, heads = np.arange(self.rows.embeddings), np.arange(self.rows.heads)
        for kind, (size, head, own, is_by_basis) in enumerate(self.rows.plan):
            count = size * self.network.bases
            if is_by_basis:
                kin = activities.clip(max=count - 1) if kind == PROFILE else np.arange(count) % size
                heads[head : head + count], embeddings[own : own + count] = head + kin, own + kin
        for first, *_ in self.rows.near:
            count = self.network.bases * TURNS
            embeddings[first + 1 :][:count] = first + 1 + np.arange(count) // TURNS
        return [torch.from_numpy(x).to(self.ranks.device) for x in (embeddings, heads)]

    def _tables(self) -> list[Tensor]:
        if not self.kin:
            return self.own
        return [
            own + shared[kin]
            for own, shared, kin in zip(self.own, self.shared, self.kin, strict=True)
        ]

    def nats(self, examples: Tensor) -> Tensor:
        """The mean for a tile. An example is its symbols, its noise's row and its neighbours'."""
        embeddings, heads = self._tables()
        symbols, near = examples[:, :8], examples[:, 9:].unflatten(1, (-1, 6))
        sums, total = embeddings[examples[:, 8]], examples.new_zeros((), dtype=torch.float32)
        for kind, (size, head, own, is_by_basis) in enumerate(self.rows.plan):
            if kind in (BASIS, U):
                rows = near[..., 2:] if kind == U else near[..., :2]
                sums = sums + F.embedding_bag(rows.flatten(1), embeddings, mode="sum")
            count = self.network.bases if is_by_basis else 1
            lines, basis = heads[head : head + count * size], symbols[:, BASIS] * is_by_basis
            logits = F.linear(sums.relu(), lines[:, :-1], lines[:, -1]).unflatten(1, (count, size))
            chosen = logits.gather(1, basis[:, None, None].expand(-1, 1, size))[:, 0]
            total = total + F.cross_entropy(chosen, symbols[:, kind])
            sums = sums + F.embedding(own + basis * size + symbols[:, kind], embeddings)
        return total

    def learn(self, choices: Choices, activities: np.ndarray, learning_rate: float) -> None:
        near = near_rows(self.rows, activities, choices.symbols).reshape(-1, 6 * len(NEAR_TILES))
        noises = np.repeat(
            [*map(self.rows.of_noise, choices.noise_indices)],
            len(near) // len(choices.noise_indices),
        )
        new = np.column_stack([*choices.symbols.reshape(8, -1), noises, near])
        self.examples[(self.seen + np.arange(len(new))) % _KEPT_TILES] = new
        self.seen, self.kin = self.seen + len(new), self._kin_of(activities)
        self.optimiser.param_groups[0]["lr"] = learning_rate
        least = 0 if self.is_fresh or self.steps >= _WARM_STEPS else _CATCHING_UP_STEPS
        steps = round(self.ranks.agree(max(-(-_USES * len(new) // _BATCH), least)))
        chosen = self.rng.integers(min(self.seen, _KEPT_TILES), size=(steps, _BATCH))
        for batch in torch.from_numpy(self.examples[chosen]).to(self.ranks.device).long():
            with torch.enable_grad():
                self.nats(batch).backward()
            self.ranks.average_gradients(self.parameters)
            self.optimiser.step()
            self.optimiser.zero_grad()
        self.steps += steps

    def tensors(self) -> Tensors:
        tables = zip(self._tables(), _GRAINS, strict=True)
        whole = (
            ((x.detach() * (UNIT / grain)).round() * grain).clamp(-32767, 32767)
            for x, grain in tables
        )
        return {
            name: x.cpu().numpy().astype(np.int16) for name, x in zip(NAMES, whole, strict=True)
        }
