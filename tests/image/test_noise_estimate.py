"""The estimate of a simulated sensor's noise is near the truth, and errs on the small side."""

from functools import cache
from itertools import product

import numpy as np
import pytest
import skimage.data
from scipy.ndimage import shift
from sensors import (
    AMPLIFIED,
    CCD,
    CLIPPED,
    COUNTER,
    SCMOS,
    grain,
    power_law,
    record,
    smooth,
    spots,
    true_deviations,
)

from bayesinr.io.layout import Samples
from bayesinr.io.noise import with_noise_bound
from bayesinr.sensor import NoiseBound

SIDE = 256
SENSORS = [CCD, SCMOS, AMPLIFIED, COUNTER, CLIPPED]
Y, X = np.mgrid[:SIDE, :SIDE]


@cache
def smooth_scenes():
    """Return the scenes whose noise can be measured well, by name."""
    hills = smooth(SIDE)
    bright = smooth(SIDE, 1000, 2000)
    dots = np.random.default_rng(3).random((SIDE, SIDE)) < 0.001
    return {
        "hills": hills,
        "cells on black": np.where(grain(SIDE, 16) > -0.5, hills + 20, 0),
        "no dark area": bright,
        "dark dots on a bright field": np.where(dots, 3, bright),
        "one level": np.full((SIDE, SIDE), 300.0),
        "dark dots on one level": np.where(dots, 3.0, 1000.0),
        "stars": spots(SIDE, 20, 5000, pitch=32),
        "steps": np.array([5.0, 50, 500, 3000])[4 * X // SIDE],
        "checkerboard": hills * (1 + 0.3 * (-1.0) ** (X + Y)),
        "texture of two pixels": (hills * (1 + 0.2 * grain(SIDE, 2))).clip(0),
        "grain on one half": (8.0 * X + np.where(2 * Y < SIDE, 0, 100 * grain(SIDE))).clip(0),
        "film of grain": np.stack([(hills + 300 + 100 * grain(SIDE)).clip(0)] * 3),
        "film of grain on one level": np.stack([1000 + 200 * grain(SIDE)] * 3),
    }


@cache
def hard_scenes():
    """Return the scenes in which texture or darkness hides much of the noise, by name."""
    rng = np.random.default_rng(4)
    hills = smooth(SIDE)
    bright = smooth(SIDE, 1000, 2000)
    fur = hills * (1 + 0.3 * grain(SIDE, 0.6))
    scenes = {
        "low counts": smooth(SIDE, 0.05, 8),
        "darkness": np.zeros((SIDE, SIDE)),
        "stripes": hills * (1 + 0.3 * (-1.0) ** X),
        "mesh": hills * (1 + 0.3 * np.sin(2.7 * X) * np.sin(2.5 * Y)),
        "faint grain": hills * (1 + 0.05 * grain(SIDE)),
        "grain": hills * (1 + 0.2 * grain(SIDE)),
        "grain with no dark area": bright * (1 + 0.1 * grain(SIDE)),
        "grainy cells": np.where(
            grain(SIDE, 16, 5) > 0.3, (hills + 100) * (1 + 0.3 * grain(SIDE)), 5
        ),
        "grain beside darkness": np.where(2 * X < SIDE, 20, 1000 + 150 * grain(SIDE)),
        "uniform speckle": rng.uniform(100, 2000, (SIDE, SIDE)),
        "faint uniform speckle": rng.uniform(950, 1050, (SIDE, SIDE)),
        "exponential speckle": rng.exponential(300, (SIDE, SIDE)),
        "drifting film": np.stack([np.roll(fur, 2 * frame, 0) for frame in range(3)]),
    }
    for blur in (0.5, 0.7, 1):
        scenes[f"texture of {blur} pixels"] = hills * (1 + 0.2 * grain(SIDE, blur))
        scenes[f"added texture of {blur} pixels"] = hills + 300 + 60 * grain(SIDE, blur)
        scenes[f"texture of {blur} pixels on one level"] = 1000 + 100 * grain(SIDE, blur)
    return {name: scene.clip(0) for name, scene in scenes.items()}


def estimate_of(samples, **rules):
    """Return the estimate for a plane or a film of one channel."""
    volume = Samples(samples.reshape(-1, *samples.shape[-2:], 1), **rules)
    return with_noise_bound(volume, NoiseBound(1)).noise.noise_of(0, 0)


def shares_of_truth(samples, noise, **rules):
    """Return each sample's estimated deviation over its true one, where it has any noise."""
    truth = true_deviations(samples, noise)
    return estimate_of(samples, **rules).deviations(samples)[truth > 0] / truth[truth > 0]


@pytest.mark.parametrize("name", smooth_scenes())
def test_it_is_a_little_below_the_truth(name):
    for noise in SENSORS:
        shares = shares_of_truth(record(smooth_scenes()[name], noise), noise)
        assert shares.max() <= 1.1 and np.median(shares) >= 0.75, noise


@pytest.mark.parametrize("name", hard_scenes())
def test_texture_and_darkness_make_it_only_smaller(name):
    for noise in SENSORS:
        samples = record(hard_scenes()[name], noise)
        assert shares_of_truth(samples, noise).max(initial=0) <= 1.2, noise


@pytest.mark.parametrize("name", ["grass", "gravel", "brick", "camera", "text"])
def test_photographed_textures_are_not_taken_for_noise(name):
    picture = getattr(skimage.data, name)()[:384, :384].astype(float)
    for photons in (picture / 5, 4 * picture, 2000 * (picture / 255) ** 2.2):
        assert shares_of_truth(record(photons, CCD), CCD).max() <= 1.2


def drifting(scene, down, across):
    """Return three frames of a scene that moves by so many pixels, or parts of one, in each."""
    frames = [
        shift(scene, (down * frame, across * frame), order=1, mode="mirror") for frame in range(3)
    ]
    return np.stack(frames).clip(0)


@pytest.mark.parametrize("drift", [(2, 3), (0, -1), (-17, 9)])
def test_a_drifting_film_is_measured_where_its_texture_went(drift):
    texture = 1000 * np.random.default_rng(0).gamma(100, 0.01, (SIDE, SIDE))
    for scene in (texture, smooth(SIDE) + 300 + 100 * grain(SIDE)):
        shares = shares_of_truth(record(drifting(scene, *drift), CCD), CCD)
        assert shares.max() <= 1.1 and np.median(shares) >= 0.75


@pytest.mark.parametrize("drift", [(0.3, 0), (0.5, 0.5), (1.2, -2.6)])
def test_a_drift_by_part_of_a_pixel_makes_it_only_smaller(drift):
    faint = smooth(SIDE) + 10 * (grain(SIDE) + 2)  # It outweighs the noise only in the dark.
    for scene in (1000 + 200 * grain(SIDE), smooth(SIDE) * (1 + 0.3 * grain(SIDE)), faint):
        assert shares_of_truth(record(drifting(scene, *drift), CCD), CCD).max() <= 1.2


@pytest.mark.parametrize("is_quiet", [(X + Y) % 2 == 0, X % 2 == 0], ids=["mosaic", "columns"])
def test_interleaved_pixels_of_two_gains_get_the_noise_of_the_quieter(is_quiet):
    quiet_sensor = CCD._replace(gain=0.5, read=1.0)
    scene = 8.0 * X + 1
    samples = np.where(is_quiet, record(scene, quiet_sensor), record(scene, CCD))
    quiet = samples[is_quiet]
    shares = estimate_of(samples).deviations(quiet) / true_deviations(quiet, quiet_sensor)
    assert shares.max() <= 1.2


def test_a_quiet_last_frame_is_not_given_the_noise_of_the_others():
    film = record(np.full((4, SIDE, SIDE), 500.0), CCD)
    film[3] = np.random.default_rng(0).normal(1100, 5, (SIDE, SIDE)).round()
    assert estimate_of(film).deviations(film[3]).max() <= 1.2 * 5


@pytest.mark.parametrize(("dtype", "flags"), [("i4", (-1, -2)), ("u4", (2**32 - 1, 2**32 - 2))])
def test_a_detectors_flags_do_not_change_it(dtype, flags):
    noise = COUNTER._replace(gain=1.0)
    counts = record(smooth(SIDE, 20, 500), noise, dtype)
    is_flag = np.random.default_rng(0).random(counts.shape) < 0.005
    is_flag[100:117] = True
    flagged = np.where(is_flag, np.array(flags, dtype)[X % 2], counts)
    shares = estimate_of(flagged).deviations(counts) / true_deviations(counts, noise)
    assert shares.max() <= 1.1 and np.median(shares) >= 0.75


@pytest.mark.slow
def test_it_errs_on_the_small_side_for_textures_of_many_spectra():
    rng = np.random.default_rng(6)
    bases = [smooth(SIDE), smooth(SIDE, 1000, 2000), np.full((SIDE, SIDE), 1000.0), 8.0 * X + 40]
    textures = [grain(SIDE, blur) for blur in (0, 0.4, 0.5, 0.8, 1.5)]
    textures += [power_law(SIDE, exponent) for exponent in (0.5, 1, 1.5)]
    for base, texture, contrast in product(bases, textures, (0.1, 0.3)):
        noise = SENSORS[rng.integers(len(SENSORS))]
        for scene in (
            base * (1 + contrast * texture),
            base + contrast * base.mean() * (texture + 3),
        ):
            samples = record(scene.clip(0), noise, seed=rng.integers(1000))
            assert shares_of_truth(samples, noise).max(initial=0) <= 1.2, (noise, contrast)


def test_odd_pictures_at_any_scale_give_a_possible_model():
    rng = np.random.default_rng(5)
    scenes = [*smooth_scenes().values(), *hard_scenes().values()]
    for _ in range(60):
        scene = scenes[rng.integers(len(scenes))][..., :104, :104]
        samples = record(scene, SENSORS[rng.integers(len(SENSORS))], "f8")
        samples = (samples - rng.choice([0, 300, -1e9])) * rng.choice([-1, 1])
        samples *= 10.0 ** rng.choice([-300, -160, -80, -30, -3, 0, 0, 20, 150, 290])
        assert estimate_of(samples).is_possible


def test_an_offset_that_float32_cannot_hold_makes_it_no_larger():
    for offset in (1e9 + 20, 1e9 + 40):
        noise = CCD._replace(offset=offset)
        shares = shares_of_truth(record(smooth(SIDE), noise, "f8"), noise)
        assert 0.7 < shares.max() <= 1.1


def test_floats_keep_their_read_noise():
    samples = record(smooth_scenes()["cells on black"], AMPLIFIED, "f4")
    assert 0.4 * AMPLIFIED.read < estimate_of(samples).read <= AMPLIFIED.read


def test_saturation_padding_and_missing_cells_do_not_lower_it():
    samples = record(smooth(SIDE, 2, 3000), CCD, "f4").clip(max=2500)
    samples[:43] = 0
    samples[:, 100:125] = np.nan
    samples[200::7, ::5] = -1
    shares = shares_of_truth(samples, CCD, keys=(-1,))
    assert np.nanmax(shares) <= 1.1 and np.nanmedian(shares) >= 0.8


def test_noise_that_was_interpolated_is_measured_by_its_growth():
    samples = record(smooth(SIDE + 1), CCD, "f8")
    shifted = 0.8 * samples[1:] + 0.2 * samples[:-1]
    shifted = 0.8 * shifted[:, 1:] + 0.2 * shifted[:, :-1]
    shares = shares_of_truth(shifted, CCD) / (0.8**2 + 0.2**2)
    assert shares.max() <= 1.1 and np.median(shares) >= 0.5


@pytest.mark.parametrize(
    "samples",
    [
        smooth(SIDE, 0, 60000).round().astype(np.uint16),
        np.zeros((SIDE, SIDE), np.uint16),
        np.full((SIDE, SIDE), np.nan, np.float32),
        record(smooth(40), CCD),
        record(smooth(SIDE)[:4], CCD),
    ],
    ids=["a rendering", "a blank", "all missing", "too small", "too thin"],
)
def test_there_is_none_to_measure(samples):
    assert estimate_of(samples).is_zero
