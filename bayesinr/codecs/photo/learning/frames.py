"""Frames of a film, slices of a stack or bands of a scene, made up from one picture.

Planes are (height, width, 3) in levels.
"""

import numpy as np
import torch
import torch.nn.functional as F

_BAND_SHARE, _UNRELATED_SHARE, _GREY_SHARE = 0.12, 0.05, 0.2
_MOST_NOISE = 14  # In levels.


def _log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(low * (high / low) ** rng.random())


def _field(size: tuple[int, ...], reach: float, rng: np.random.Generator) -> np.ndarray:
    """Smooth noise of about unit variance, (height, width, 1), that varies over `reach` pixels."""
    cells = rng.standard_normal((1, 1, *(int(x / reach) + 2 for x in size[:2])), np.float32)
    return F.interpolate(torch.from_numpy(cells), size[:2], mode="bicubic")[0, 0, ..., None].numpy()


def _moved(planes: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """`moves` is in pixels, right and down, and broadcasts to (height, width, 2)."""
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


def _other(planes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.roll(planes[::-1], rng.integers(planes.shape[:2]), (0, 1))


def _changed(planes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Everywhere, as by a shaking camera, a drifting sample, another focus or another light."""
    size, kind = planes.shape, rng.random()
    if kind < 0.15:
        planes = _moved(planes, rng.normal(0, _log_uniform(0.03, 1.5, rng), 2))
    elif kind < 0.3:
        reach = _log_uniform(6, 80, rng)
        flow = np.dstack([_field(size, reach, rng) for _ in range(2)])
        planes = _moved(planes, flow * _log_uniform(0.05, 2, rng))
    elif kind < 0.42:
        share = _field(size, _log_uniform(10, 100, rng), rng) * rng.uniform(0.1, 0.6)
        planes = planes + share.clip(-0.5, 1) * (_blurred(planes, int(rng.integers(1, 5))) - planes)
    elif kind < 0.5:
        planes = planes + _log_uniform(0.03, 0.5, rng) * (_other(planes, rng) - planes)
    if rng.random() < 0.4:
        light = rng.normal() + _field(size, _log_uniform(20, 200, rng), rng) * rng.random()
        black = np.array([-128 * 3**0.5, 0, 0], "f4")
        planes = black + (planes - black) * np.exp(light * _log_uniform(0.003, 0.2, rng))
    return planes


def _with_objects(planes: np.ndarray, scene: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Some parts have moved, come or gone."""
    for _ in range(rng.choice([0, 1, 1, 2, 2, 3])):
        field = _field(planes.shape, _log_uniform(10, 90, rng), rng)
        cover = ((field - rng.uniform(0.3, 2)) * _log_uniform(3, 60, rng)).clip(0, 1)
        if rng.random() < 0.6:
            there = _moved(scene, rng.normal(0, _log_uniform(0.4, 8, rng), 2))
        else:
            there = _other(scene, rng)
        planes = planes + cover * (there - planes)
    return planes


def _band(planes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    mix = rng.normal([1, 0, 0], [0.3, 1, 1]).astype(np.float32)
    return (planes * mix).sum(2, keepdims=True) * np.array([1, 0, 0], "f4")


def frames_of(
    scene: np.ndarray, count: int, step: float, rng: np.random.Generator, *, colour: bool
) -> tuple[list[np.ndarray], bool]:
    """From the first, and whether they have colour. Each has noise of its own."""
    kind, frames = rng.random(), [scene]
    for _ in range(count - 1):
        if kind < _BAND_SHARE and colour:
            frames.append(scene)
        elif kind > 1 - _UNRELATED_SHARE:
            frames.append(_other(frames[-1], rng))
        else:
            frames.append(_with_objects(_changed(frames[-1], rng), scene, rng))
    if kind < _BAND_SHARE and colour:
        frames, colour = [_band(x, rng) for x in frames], False
    colour = colour and rng.random() > _GREY_SHARE
    noise = min(step * _log_uniform(0.02, 0.7, rng), _MOST_NOISE)
    sizes = np.array([1, 0, 0], "f4") + np.array([0, 1, 1], "f4") * rng.random() ** 2
    blurs = int(rng.choice([0, 0, 1, 1, 2, 4]))

    def noisy(planes: np.ndarray) -> np.ndarray:
        grain = _blurred(rng.standard_normal(planes.shape, np.float32), blurs) * (1 + blurs) ** 0.5
        planes = (planes + noise * sizes * grain) * np.array([1, colour, colour], "f4")
        return np.ascontiguousarray(planes, np.float32)

    return [*map(noisy, frames[:: rng.choice([-1, 1])])], colour
