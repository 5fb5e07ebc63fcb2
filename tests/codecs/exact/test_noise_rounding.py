"""Rounding within the noise keeps its bound, the mean of any region, and the special values."""

import numpy as np
import pytest
from sensors import (
    AMPLIFIED,
    CCD,
    CLIPPED,
    COUNTER,
    SCMOS,
    largest_in_deviations,
    record,
    smooth,
    spots,
)

from bayesinr.bitstream.bound import Bound
from bayesinr.codecs.exact.mapping import codes_of
from bayesinr.codecs.exact.noise_rounding import rounded_codes
from bayesinr.codecs.exact.values import samples_of
from bayesinr.sensor import Noise, NoiseBound

PHOTONS = [0, 40, 1, 400, 3, 9, 1000, 0.3, 16, 2, 100, 6, 25, 1900, 4, 12]
STRIPE = 16  # Each brightness has stripes so many pixels wide.


def rounded(samples, noise, deviations, **rules):
    """Return what a plane or a stack of one channel decodes to."""
    volume = samples.reshape(-1, *samples.shape[-2:], 1)
    codes = codes_of(volume, Bound(noise=NoiseBound(deviations, ((noise,),)), **rules))
    return samples_of(codes.array, codes.mapping, samples.dtype).reshape(samples.shape)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "dtype", "full_scale"),
    [
        (CCD, "u2", 65535),
        (CCD, "u2", 2100),  # Half of the samples of one region saturate.
        (CCD, "f4", 0),
        (SCMOS, "u2", 65535),
        (AMPLIFIED, "u2", 65535),
        (COUNTER, "u2", 65535),
        (CLIPPED, "u2", 65535),
        (Noise(2, 0, 4), "i2", 32767),
        (Noise(1, 0, 0), "u2", 65535),
    ],
)
def test_no_flat_region_moves_at_any_brightness(noise, dtype, full_scale):
    stripes = np.arange(2 * STRIPE * len(PHOTONS)) // STRIPE % len(PHOTONS)
    scene = np.tile(np.array(PHOTONS)[stripes], (1024, 1))
    samples = record(scene, noise, dtype, full_scale=full_scale)
    deviations_by_stripe = np.sqrt(noise.gain**2 * np.array(PHOTONS) + noise.read**2)
    cases = [(0.25, False), (0.5, False), (1, False), (3, False), (0.5, True), (1, True)]
    for deviations, is_fixed in cases:
        decoded = rounded(samples, noise, deviations, uses_fixed_grid=is_fixed)
        assert largest_in_deviations(samples, decoded, noise) <= deviations
        assert is_fixed or (decoded != samples).mean() > 0.2
        column_means = (decoded.astype(float) - samples).mean(axis=0)
        shifts = np.bincount(stripes, column_means) / np.bincount(stripes)
        assert (np.abs(shifts) <= 0.02 * deviations_by_stripe).all(), (deviations, is_fixed)


@pytest.mark.parametrize("deviations", [0.5, 1, 2])
@pytest.mark.parametrize("read", [1.6, 2.0, 2.9, 4.0, 6.5])
def test_integer_ties_and_a_level_off_centre_shift_no_mean(read, deviations):
    rng = np.random.default_rng(0)
    for level in (100.0, 100.5, 101.3):
        samples = rng.normal(level, read, (256, 256)).round().astype(np.uint8)
        decoded = rounded(samples, Noise(0, 0, read), deviations)
        assert abs(decoded.mean() - samples.mean()) < 0.02 * read


def test_a_noise_that_is_given_too_large_still_shifts_no_mean():
    samples = record(np.full((256, 256), 100.0), CCD, "f4")
    samples[0, :2] = 0, 1000
    decoded = rounded(samples, Noise(0, 0, 80), 1)
    assert abs(decoded.mean() - samples.mean()) < 0.02 * samples.std()


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_values_that_have_no_noise_stay_and_cause_no_warning(dtype, is_fixed):
    samples = np.random.default_rng(0).integers(-20, 200, (1, 64, 64, 1)).astype(dtype)
    bound = Bound(noise=NoiseBound(1, ((Noise(2, 0, 0),),)), uses_fixed_grid=is_fixed)
    with np.errstate(all="raise"):
        codes = rounded_codes(samples, bound)
    decoded = samples_of(codes.array, codes.mapping, samples.dtype)
    is_dark = samples <= 0
    assert np.array_equal(decoded[is_dark], samples[is_dark]) and (decoded != samples).mean() > 0.5


def test_values_on_a_lattice_stay_on_it():
    samples = 16 * record(smooth(128), SCMOS)
    decoded = rounded(samples, Noise(16 * SCMOS.gain, 16 * SCMOS.offset, 16 * SCMOS.read), 0.5)
    assert not (decoded % 16).any() and (decoded != samples).mean() > 0.3


@pytest.mark.parametrize("deviations", [0.5, 1])
@pytest.mark.parametrize("photons", [100, 1000, 50000])
def test_photometry_of_spots_is_unbiased(photons, deviations):
    sky = 5
    samples = record(spots(512, sky, photons), CCD)
    offsets = np.arange(16) - 7.5
    radii = np.hypot(*np.meshgrid(offsets, offsets))
    aperture = radii < 5

    def fluxes(image):
        """Return each spot's photons, less the sky that its surroundings show."""
        squares = image.reshape(32, 16, 32, 16).swapaxes(1, 2).reshape(-1, 16, 16) / CCD.gain
        skies = squares[:, radii > 6.5].mean(axis=1)
        return squares[:, aperture].sum(axis=1) - aperture.sum() * skies

    before = fluxes(samples)
    after = fluxes(rounded(samples, CCD, deviations))
    assert before.mean() == pytest.approx(photons, rel=0.03)
    # The mean of 1,024 spots is known to about a fiftieth of one spot's own scatter.
    assert abs((after - before).mean()) < 0.05 * before.std()
    assert after.std() < 1.03 * before.std() * np.sqrt(1 + deviations**2 / 3)


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("dtype", ["u2", "i4", "f2", "f4", "f8"])
def test_saturated_and_missing_samples_never_move(dtype, is_fixed):
    samples = record(np.stack([smooth(64, seed=seed) for seed in range(3)]), CCD, dtype)
    saturation = np.array([1500, 900, 1200], dtype)[:, None, None]
    samples = np.minimum(samples, saturation)
    samples[:, 5::9, ::4] = 130  # This no-data value lies among the measurements.
    if samples.dtype.kind == "f":
        samples[:, 7, :3] = np.nan, np.inf, -np.inf
    decoded = rounded(samples, CCD, 1, keys=(130,), uses_fixed_grid=is_fixed)
    is_finite = np.isfinite(samples)
    assert decoded[~is_finite].tobytes() == samples[~is_finite].tobytes()
    np.testing.assert_equal(decoded == 130, samples == 130)
    np.testing.assert_equal(decoded >= saturation, samples >= saturation)
    np.testing.assert_equal(decoded == saturation, samples == saturation)
    assert decoded[is_finite].min() == samples[is_finite].min()
    assert largest_in_deviations(samples, decoded, CCD) <= 1
    assert (decoded != samples).mean() > 0.5


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i8", "u8", "f2", "f4", "f8"])
def test_any_bits_and_any_noise_stay_within_the_bound(dtype):
    rng = np.random.default_rng(1)
    for _ in range(12):
        shape = rng.integers(1, 12, 3)
        samples = rng.integers(0, 256, (*shape[:2], shape[2] * np.dtype(dtype).itemsize), np.uint8)
        samples = samples.view(dtype)
        gain, read, deviations = 10 ** rng.uniform(-6, 6, 3)
        noise = Noise(gain * rng.integers(2), rng.normal(0, 100), read)
        decoded = rounded(samples, noise, deviations, uses_fixed_grid=bool(rng.integers(2)))
        with np.errstate(all="ignore"):
            is_same = decoded.view(f"u{samples.itemsize}") == samples.view(f"u{samples.itemsize}")
            assert is_same[~np.isfinite(samples)].all()
            assert largest_in_deviations(samples, decoded, noise) <= deviations
