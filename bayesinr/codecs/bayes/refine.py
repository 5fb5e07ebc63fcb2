"""Fitting the field's posterior by gradient, through the lapping and the SIREN.

The closed form is the posterior for a picture that the field alone would draw. So that picture, the
target, is moved until the closed form's gradient is, on average, the true one. A step is a natural
gradient step of the posterior's mean, from one sample.
"""

import math

import numpy as np
import torch

from bayesinr.codecs.bayes import model
from bayesinr.codecs.bayes.choosing import Tiled
from bayesinr.codecs.bayes.features import planes_at, source_of
from bayesinr.codecs.bayes.field import coded_log_variances, variances
from bayesinr.codecs.bayes.layout import COLOURS, REACH, noise_of
from bayesinr.codecs.bayes.side import Side
from bayesinr.codecs.bayes.synthesis import Drawn, synthesise
from bayesinr.codecs.bayes.tiles import lap
from bayesinr.curves import Point, rate_point
from bayesinr.inr.drawing import Siren, SirenGradient
from bayesinr.runtime.devices import Machine, batch_bytes
from bayesinr.runtime.threads import Threads

_STRIP_PIXELS, _RUNS_AT_ONCE = 2**16, 128  # For a thread, and for its cache.
_DEVICE_BYTES = 4000  # For each pixel.


def sampled(
    tiled: Tiled, side: Side, size: tuple[int, int], rng: np.random.Generator
) -> tuple[Drawn, float]:
    """A draw from the closed form, and its KL in nats."""
    log_variances, nats = side.log_variances(tiled.field), 0.0

    def draw(values: np.ndarray, own: np.ndarray) -> np.ndarray:
        nonlocal nats
        places, weights = np.flatnonzero(coded_log_variances(own)), np.zeros(len(own), np.float32)
        variance, values = variances(own[places]), values.ravel()[places]
        share = 1 - 1 / variance
        weights[places] = share * values + np.sqrt(share) * rng.standard_normal(len(places), "f4")
        nats += float((share * (values**2 / variance - 1) + np.log(variance)).sum()) / 2
        return weights

    coarse = draw(
        tiled.coarse_values(noise_of(side.noise_index)), log_variances[: side.coarse.size]
    )
    fine = draw(
        tiled.fine_values(side, side.coarse.synthesise(coarse)), log_variances[side.coarse.size :]
    )
    return synthesise(tiled.field, side, log_variances, (coarse, fine), size, tiled.threads), nats


def _strips(height: int, rows: int) -> list[range]:
    return [range(height)[top : top + rows] for top in range(0, height, rows)]


def by_kernels(
    drawn: Drawn, siren: Siren, wanted: np.ndarray, threads: Threads
) -> tuple[np.ndarray, float]:
    """The error's gradient by the field, and that error in nats. All is in the noise's units."""
    (colours, height, width), back = wanted.shape, SirenGradient(siren)

    def of_strip(rows: range) -> tuple[np.ndarray, float]:
        source, nats = source_of(drawn, rows, range(width)), 0.0
        starts, by_values = source.starts.ravel(), np.zeros_like(source.values)
        targets, counts = np.zeros((2, COLOURS, len(rows), source.width), np.float32)
        targets[:colours, :, :width], counts[:colours, :, :width] = (
            wanted[:, rows.start : rows.stop],
            1,
        )
        runs = (x.reshape(COLOURS, len(starts), -1) for x in (targets, counts))
        cuts = range(_RUNS_AT_ONCE, len(starts), _RUNS_AT_ONCE)
        for own, target, count in zip(
            np.split(starts, cuts), *(np.split(x, cuts, 1) for x in runs), strict=True
        ):
            features = source.features(own)
            error = (
                siren(features) + source.field(own) - target.reshape(COLOURS, -1)
            ) * count.reshape(COLOURS, -1)
            source.add_gradient(own, back(features, error), error, by_values)
            nats += float(np.square(error).sum()) / 2
        return by_values.reshape(-1, len(rows) + 2 * REACH, source.width + 2 * REACH)[
            :COLOURS
        ].copy(), nats

    strips = _strips(height, max(_STRIP_PIXELS // width, 1))
    return _joined(strips, threads.map(of_strip, strips), wanted.shape)


def by_torch(
    drawn: Drawn, siren: Siren, wanted: np.ndarray, device: torch.device
) -> tuple[np.ndarray, float]:
    """`by_kernels`, by autograd."""
    colours, height, width = wanted.shape
    layers = [
        torch.tensor(x, dtype=torch.float32, device=device) for x in (*siren.layers, siren.skip)
    ]

    def of_strip(rows: range) -> tuple[np.ndarray, float]:
        around = (np.arange(x.start - REACH, x.stop + REACH) for x in (rows, range(width)))
        field, others = (
            torch.from_numpy(planes_at(drawn, *around)).to(device).tensor_split([COLOURS])
        )
        with torch.enable_grad():
            field = field.clone().requires_grad_()
            picture = model.picture_of(torch.cat([field, others]), layers, siren.w0)[:colours]
            nats = (
                picture - picture.new_tensor(wanted[:, rows.start : rows.stop])
            ).square().sum() / 2
            return torch.autograd.grad(nats, field)[0].cpu().numpy(), float(nats.detach())

    pixels = _STRIP_PIXELS if device.type == "cpu" else batch_bytes(device) // _DEVICE_BYTES
    strips = _strips(height, max(pixels // width, 1))
    return _joined(strips, [*map(of_strip, strips)], wanted.shape)


def _joined(
    strips: list[range], found: list[tuple[np.ndarray, float]], shape: tuple[int, ...]
) -> tuple[np.ndarray, float]:
    """A strip's gradient reaches past its own pixels. Outside the picture it is dropped."""
    colours, height, width = shape
    whole = np.zeros((colours, height + 2 * REACH, width), np.float32)
    for rows, (gradient, _) in zip(strips, found, strict=True):
        whole[:, rows.start : rows.stop + 2 * REACH] += gradient[:colours, :, REACH : REACH + width]
    return whole[:, REACH:-REACH], sum(nats for _, nats in found)


def refined(
    tiled: Tiled,
    side: Side,
    planes: np.ndarray,
    siren: Siren,
    steps: int,
    machine: Machine,
    log: list[Point] | None,
) -> Tiled:
    """With the same bases and turns, for a target that draws `planes`, in levels, better."""
    noise, size, field = np.float32(noise_of(side.noise_index)), planes.shape[1:], tiled.field
    target, wanted, rng, tile = (
        planes.copy(),
        planes / noise,
        np.random.default_rng(0),
        field.network.tile,
    )
    for step in range(steps):
        drawn, kl = sampled(tiled, side, size, rng)
        if machine.uses_torch():
            with machine.torch() as device:
                gradient, error = by_torch(drawn, siren, wanted, device)
        else:
            gradient, error = by_kernels(drawn, siren, wanted, tiled.threads)
        if not math.isfinite(error):
            break
        if log is not None:
            log.append(
                rate_point(
                    "field", kl, error, 2 * error * float(noise) ** 2 / (3 * math.prod(size))
                )
            )
        # The lapped basis is not quite orthonormal, and the closed form measures error before it.
        gradient = np.pad(gradient, [(0, 0), *((0, -n % tile) for n in size)])
        lap(gradient, field.lap @ field.lap.T, tile)
        tangent = (drawn.planes[: len(planes)] - gradient[:, : size[0], : size[1]]) * noise
        target += np.float32(0.9 / (1 + 0.5 * step)) * (tangent - target)
        oriented, tiled = tiled, Tiled(tiled.chooser, target[None], tiled.threads, tiled.rounds)
        tiled.take_orientation(oriented.bases, oriented.turns)
    return tiled
