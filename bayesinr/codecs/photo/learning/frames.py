"""Frames of a film, slices of a stack or bands of a scene, made up from one picture.

Planes are (height, width, 3) in levels.
"""

import numpy as np
import torch
import torch.nn.functional as F

_LUMA = np.array([1, 0, 0], np.float32)
_CUT_SHARE, _GREY_SHARE = 0.02, 0.2
_OTHER_BAND, _STILL = 0.43, 0.5  # Where these two kinds of change begin, in `_changed`.
_MOST_NOISE = 14  # In levels.


def _log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(low * (high / low) ** rng.random())


def _field(size: tuple[int, ...], reach: float, rng: np.random.Generator) -> np.ndarray:
    """Return (height, width, 1) of smooth unit noise, which varies over `reach` pixels."""
    cells = rng.standard_normal((1, 1, *(int(x / reach) + 2 for x in size[:2])), np.float32)
    return F.interpolate(torch.from_numpy(cells), size[:2], mode="bicubic")[0, 0, ..., None].numpy()


def _moved(planes: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Return the planes resampled `moves` pixels right and down, which broadcast to (..., 2)."""
    height, width, _ = planes.shape
    places = np.dstack(np.meshgrid(np.arange(width), np.arange(height))) + moves + 0.5
    grid = torch.from_numpy(2 * places / (width, height) - 1).float()[None]
    source = torch.from_numpy(np.ascontiguousarray(planes.transpose(2, 0, 1)))[None]
    return F.grid_sample(source, grid, "bicubic", "reflection", False)[0].permute(1, 2, 0).numpy()


def _blurred(planes: np.ndarray, times: int) -> np.ndarray:
    for _ in range(2 * times):
        wider = np.concatenate([planes[:1], planes, planes[-1:]])
        planes = ((wider[:-2] + 2 * planes + wider[2:]) / 4).swapaxes(0, 1)
    return planes


def _unrelated(planes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a picture with the same texture that does not match: upside down, and rolled."""
    return np.roll(planes[::-1], rng.integers(planes.shape[:2]), (0, 1))


def _changed(planes: np.ndarray, kind: float, size: float, rng: np.random.Generator) -> np.ndarray:
    """Return the planes changed everywhere. `kind` and `size` are each from 0 to 1."""
    if kind < 0.12:  # A camera shakes.
        return _moved(planes, rng.normal(0, 0.03 * 50**size, 2))
    if kind < 0.26:  # A sample drifts.
        reach = _log_uniform(6, 80, rng)
        flow = np.dstack([_field(planes.shape, reach, rng) for _ in range(2)])
        return _moved(planes, flow * 0.05 * 40**size)
    if kind < 0.36:  # The focus changes.
        share = _field(planes.shape, _log_uniform(10, 100, rng), rng) * (0.1 + size / 2)
        return planes + share.clip(-0.5, 1) * (_blurred(planes, int(rng.integers(1, 5))) - planes)
    if kind < _OTHER_BAND:  # The next slice of a stack shows through.
        return planes + 0.03 * 16**size * (_unrelated(planes, rng) - planes)
    if kind < _STILL:  # Another band of the same scene.
        mix = rng.normal([1, 0, 0], [0.3, 1, 1]).astype(np.float32)
        return (planes * mix).sum(2, keepdims=True) * _LUMA
    return planes


def _lit(planes: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
    """Return the planes under another light, whose logarithm differs by about `size`."""
    light = rng.normal() + _field(planes.shape, _log_uniform(20, 200, rng), rng) * rng.random()
    black = -128 * 3**0.5 * _LUMA
    return black + (planes - black) * np.exp(light * size)


def _with_objects(planes: np.ndarray, scene: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the planes with up to two sets of patches that have moved, come or gone."""
    for _ in range(rng.choice([0, 1, 1, 1, 2])):
        field = _field(planes.shape, _log_uniform(7, 70, rng), rng)
        cover = ((field - rng.uniform(0.7, 2.2)) * _log_uniform(3, 60, rng)).clip(0, 1)
        if rng.random() < 0.6:
            there = _moved(scene, rng.normal(0, _log_uniform(0.4, 8, rng), 2))
        else:
            there = _unrelated(scene, rng)
        planes = planes + cover * (there - planes)
    return planes


class Film:
    """A made-up film. Its frames differ from the scene in the same ways, and each has noise."""

    def __init__(
        self, scene: np.ndarray, step: float, rng: np.random.Generator, *, colour: bool
    ) -> None:
        """`step` is the quantiser's in levels, which the noise is scaled to."""
        self.scene, self.rng = scene, rng
        self.change_kind, self.change_size = rng.random(2)
        self.is_still = self.change_kind >= _STILL
        is_bands = _OTHER_BAND <= self.change_kind < _STILL
        self.colour = bool(colour and not is_bands and rng.random() > _GREY_SHARE)
        light = _log_uniform(0.002, 0.15, rng)
        self.light = light if rng.random() < 0.35 else 0.0
        noise = min(step * _log_uniform(0.01, 0.7, rng), _MOST_NOISE)
        self.noise = noise * (_LUMA + (1 - _LUMA) * rng.random() ** 2)
        self.blurs = int(rng.choice([0, 0, 1, 1, 2, 4]))  # Of the noise.
        self.is_patchy = rng.random() < 0.3

    def frame(self) -> np.ndarray:
        """Return a new frame."""
        rng, scene = self.rng, self.scene
        planes = _unrelated(scene, rng) if rng.random() < _CUT_SHARE else scene
        planes = _changed(planes, self.change_kind, self.change_size, rng)
        planes = _with_objects(planes, scene, rng)
        planes = _lit(planes, self.light, rng) if self.light else planes
        grain = _blurred(rng.standard_normal(scene.shape, np.float32), self.blurs)
        if self.is_patchy:  # As after a video codec, which renews only some places.
            grain *= (2 * _field(scene.shape, 16, rng)).clip(0, 1.5)
        planes = planes + self.noise * (1 + self.blurs) ** 0.5 * grain
        return np.ascontiguousarray(planes if self.colour else planes * _LUMA, np.float32)
