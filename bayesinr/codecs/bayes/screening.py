"""`Chooser.shortlist` on a device. It is most of the work of a step in the field's fit."""

import numpy as np
import torch
from torch import Tensor

from bayesinr.codecs.bayes.costs import SHORTLIST, Chooser
from bayesinr.codecs.bayes.field import Field
from bayesinr.codecs.bayes.layout import NEIGHBOURS
from bayesinr.runtime.devices import batch_bytes
from bayesinr.runtime.threads import Threads

_CPU_BYTES = 2**24  # More would leave the cache.


def shortlist(turned: Tensor, screens: list[Tensor]) -> Tensor:
    """`turned` is (tiles, turns, pixels and neighbours), and `screens` is stacked by basis."""
    matrices, costs, rest, fixed = screens
    values = turned.flatten(0, 1) @ matrices
    cross = values[..., -NEIGHBOURS:] * turned.flatten(0, 1)[:, -NEIGHBOURS:]
    nats = torch.cat([values[..., :-NEIGHBOURS].square(), cross], 2) @ costs
    energy = turned[:, :1, :-NEIGHBOURS].square().sum(2, keepdim=True)
    nats = nats.unflatten(1, turned.shape[:2]) + energy * rest[:, None, None] + fixed[:, None]
    each = nats.amin(3).transpose(0, 1).flatten(1)
    return each.topk(min(SHORTLIST, each.shape[1]), largest=False).indices


class DeviceChooser(Chooser):
    def __init__(self, field: Field, device: torch.device, orthonormal: bool = False) -> None:
        super().__init__(field, orthonormal)
        parts = zip(*self.screens, strict=True)
        self._screens = [torch.from_numpy(np.array(x, np.float32)).to(device) for x in parts]
        self._turnings, self._device = torch.from_numpy(self.turnings).to(device), device

    def shortlist(self, rows: np.ndarray, threads: Threads) -> np.ndarray:
        most = _CPU_BYTES if self._device.type == "cpu" else batch_bytes(self._device)
        bases, _, width = self._screens[0].shape
        parts = torch.from_numpy(rows).to(self._device).split(max(most // (128 * bases * width), 1))
        return (
            torch.cat([shortlist(x[:, self._turnings], self._screens) for x in parts]).cpu().numpy()
        )
