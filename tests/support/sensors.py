"""Simulated scenes, and sensors of known noise that record them. A scene is in photons."""

import numpy as np
from scipy.ndimage import gaussian_filter

from bayesinr.sensor import Noise

CCD = Noise(gain=2.0, offset=100.0, read=3.0)
SCMOS = Noise(gain=0.46, offset=100.0, read=0.8)
AMPLIFIED = Noise(gain=11.3, offset=300.0, read=14.0)
COUNTER = Noise(gain=4.0, offset=0.0, read=0.0)  # It counts photons, so its values lie 4 apart.
CLIPPED = Noise(gain=5.0, offset=0.0, read=8.0)  # Half of its noise in the dark is cut off at 0.


def record(photons, noise, dtype="u2", seed=0, full_scale=65535):
    """Return the samples that a sensor gives for a scene."""
    rng = np.random.default_rng(seed)
    values = noise.gain * rng.poisson(photons) + rng.normal(noise.offset, noise.read, photons.shape)
    if np.dtype(dtype).kind == "f":
        return values.astype(dtype)
    return values.round().clip(np.iinfo(dtype).min, full_scale).astype(dtype)


def true_deviations(samples, noise):
    """Return the deviation of the noise at each sample's value, by the manual's formula."""
    light = np.maximum(samples.astype(float) - noise.offset, 0)
    return np.sqrt(noise.gain * light + noise.read**2)


def largest_in_deviations(original, decoded, noise):
    """Return the largest error, in true deviations. It is 0 if no sample has moved."""
    has_moved = (original != decoded) & ~np.isnan(original)
    errors = np.abs(decoded[has_moved].astype(float) - original[has_moved])
    with np.errstate(divide="ignore"):
        return (errors / true_deviations(original[has_moved], noise)).max(initial=0)


def grain(side, blur=0.0, seed=1):
    """Return a random texture of mean 0 and deviation 1. With no blur it is as fine as a pixel."""
    field = gaussian_filter(np.random.default_rng(seed).normal(size=(side, side)), blur)
    return (field - field.mean()) / field.std()


def power_law(side, exponent, seed=1):
    """Return a random texture of deviation 1, whose amplitude falls as a power of the frequency."""
    frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side)] * 2)) + 1 / side
    field = np.fft.ifft2(np.fft.fft2(grain(side, seed=seed)) / frequencies**exponent).real
    return field / field.std()


def smooth(side, darkest=2.0, brightest=2000.0, seed=2):
    """Return a scene of broad hills, most of which is dim."""
    hills = grain(side, side / 16, seed)
    heights = (hills - hills.min()) / np.ptp(hills)
    return darkest + (brightest - darkest) * heights**3


def spots(side, sky, photons, pitch=16, width=1.5):
    """Return a sky with a Gaussian spot of so many photons in each square of `pitch` pixels."""
    offsets = np.arange(side) % pitch - (pitch - 1) / 2
    profile = np.exp(-0.5 * (offsets / width) ** 2) / (width * np.sqrt(2 * np.pi))
    return sky + photons * np.outer(profile, profile)
