"""Measuring the variance of noise at each brightness, from small square *patches* of one channel.

A scene can only add to what looks like noise. So each step looks where the scene adds least:

- Among the patches of one brightness, it takes the flattest. They are judged by the *coarse* half
  of their cosine transform, and the noise is measured on the *fine* half. Noise is independent
  between the two, so that choosing the flattest does not favour patches whose noise is small.
- Among the fine frequencies, it takes the quietest, which a regular pattern has left alone.
- In a film or a stack, it also tries the difference from the next frame, which has no fixed detail.

`fit` turns the measurements into a model.
"""

import math
from typing import NamedTuple

import numpy as np

SURE_ERRORS = 3  # A difference of so many standard errors is no chance.
SIDE = 8
_AREA = SIDE * SIDE
# Each of the 64 cosines has a frequency from 0 to 14: its half cycles down, plus those across.
_FREQUENCIES = np.add.outer(np.arange(SIDE), np.arange(SIDE)).ravel()
_IS_FINE = _FREQUENCIES >= SIDE - 1
_IS_COARSE = ~_IS_FINE & (_FREQUENCIES > 1)  # A patch may slope, and still count as flat.
_IS_FINEST = _FREQUENCIES >= 11
_IS_LESS_FINE = (_FREQUENCIES == 8) | (_FREQUENCIES == 9)
_QUIET = 12  # So many of the 36 fine frequencies count as the quietest.
# A patch whose variance is more times that of its quietest frequencies has coarser detail too.
_MOST_FEATURELESS_RATIO = 1.5
_LEAST_PATCHES = 16  # Fewer say too little about a variance.
_LEAST_PATCHES_IN_ALL = 128  # Fewer say too little about whether a variance is noise or texture.
_BINS = 16  # The patches are cut into so many runs by brightness, and the brightest cut again.
_PATCHES_A_BIN = 64  # A small picture has fewer bins, so that each has about this many.
_MOST_HALVINGS = 5  # The flattest 1/32 of a bin's patches is the least that is tried.


class Measurement(NamedTuple):
    """What the flattest patches of one brightness show. Each `_error` is a standard error."""

    brightness: float  # The mean value of the patches.
    patches: int  # The bin has so many, flat or not.
    variance: float  # It is that of the quietest frequencies.
    relative_error: float  # It is that of `variance`, as a share of it.
    # How much the patches' variances differ beyond chance, as a deviation over their mean. Noise is
    # alike in all patches of one brightness, and a scene's detail is not.
    unevenness: float
    fine_variance: float  # It is that of all the fine frequencies.
    # The variance of less fine frequencies, over that of the finest. It is 1 for noise that is
    # independent from pixel to pixel, and more where the spectrum has reached no floor.
    tilt: float
    # The variance of the coarse frequencies over that of the fine, in all the bin's patches.
    coarse_ratio: float
    # The third cumulant over the variance. For `n` photons those are `gain**3 * n` and
    # `gain**2 * n`, so this is the gain. Read noise adds only to the variance, and lowers it.
    gain: float
    gain_error: float
    kurtosis: float  # It is the excess over a normal distribution's.
    kurtosis_error: float
    # Whether the gain and the kurtosis describe the noise alone. They do not if the patches have
    # coarser detail too, or if they often reach the channel's least value and may be clipped.
    is_featureless: bool
    # A *site* is one of the four places in a block of 2×2 pixels. A mosaic or an interleaved sensor
    # may give each its own noise. These two describe the site with the least.
    site_brightness: float
    site_variance: float
    is_clipped: bool  # Whether most of the patches reach that least value.

    @property
    def least_variance(self) -> float:
        """Return a variance that the true one is surely above."""
        return self.variance * (1 - SURE_ERRORS * self.relative_error)

    @property
    def most_variance(self) -> float:
        """Return a variance that the true one is surely below."""
        return self.variance * (1 + SURE_ERRORS * self.relative_error)


class _View(NamedTuple):
    """One look at the noise of all the patches. Each array has a row for each patch."""

    brightness: np.ndarray
    coarse: np.ndarray  # The mean energy of the coarse frequencies.
    fine: np.ndarray  # That of the fine ones, and so on for the next three.
    quiet: np.ndarray
    finest: np.ndarray
    less_fine: np.ndarray
    second: np.ndarray  # The mean square of the samples, less their slope.
    fourth: np.ndarray  # Their mean fourth power, over `second` squared.
    # The gain is the mean of `skew` over that of `spread`. See `_view_of`.
    skew: np.ndarray
    spread: np.ndarray
    is_clipped: np.ndarray
    site_brightnesses: np.ndarray  # These two have a column for each of the four sites.
    site_variances: np.ndarray


def _cosine_transform() -> np.ndarray:
    """Return the orthonormal matrix that takes a flattened patch to its frequencies."""
    places = np.arange(SIDE)
    one_way = np.cos(np.outer(places + 0.5, places) * np.pi / SIDE)
    one_way /= np.linalg.norm(one_way, axis=0)
    return np.kron(one_way, one_way)


def _slope_remover() -> np.ndarray:
    """Return the matrix that takes the best plane away from a flattened patch."""
    rows, columns = np.divmod(np.arange(_AREA), SIDE)
    plane = np.stack([np.ones(_AREA), rows, columns], axis=1)
    return np.eye(_AREA) - plane @ np.linalg.pinv(plane)


_TRANSFORM = _cosine_transform()
_WITHOUT_SLOPE = _slope_remover()
_FREEDOM = _AREA - 3  # A plane takes three degrees of freedom from a patch.
# This is the mean of `_View.fourth` for normal noise.
_NORMAL_FOURTH = 3 * _AREA * np.sum(np.diag(_WITHOUT_SLOPE) ** 2) / (_FREEDOM * (_FREEDOM + 2))


def measure(patches: np.ndarray, next_patches: np.ndarray | None) -> list[Measurement]:
    """Return the noise at each brightness of some (count, 8, 8) float64 patches, darkest first.

    `next_patches` has the same parts of the scene in another frame, if there is one. A missing
    sample is NaN.
    """
    frames = [patches] if next_patches is None else [patches, next_patches]
    is_usable = np.logical_and.reduce([_are_usable(frame) for frame in frames])
    if is_usable.sum() < _LEAST_PATCHES_IN_ALL:
        return []
    frames = [frame[is_usable].reshape(-1, _AREA) for frame in frames]
    least = np.nanmin(patches)
    views = [_view_of(frames[0], frames[0], least)]
    if len(frames) == 2:
        difference = (frames[1] - frames[0]) / math.sqrt(2)
        views.append(_view_of(difference, (frames[0] + frames[1]) / 2, least))

    measurements = []
    for members in _bins_of(views[-1].brightness):
        candidates = [each for view in views for each in _measure_flattest(view, members)]
        # Fewer patches are flatter, but they are chosen only if their variance is surely less.
        best = min(candidates, key=lambda each: each.most_variance)
        measurements.append(best)
    return sorted(measurements)


def _are_usable(patches: np.ndarray) -> np.ndarray:
    """Return which patches have no missing or saturated sample, and reach into no padding."""
    is_usable = np.isfinite(patches).all(axis=(1, 2))
    if is_usable.any():
        is_usable &= (patches < patches[is_usable].max()).all(axis=(1, 2))
    for axis in (1, 2):  # Padding shows as a row or a column of one value.
        is_usable &= np.ptp(patches, axis=axis).all(axis=1)
    return is_usable


def _view_of(noisy: np.ndarray, scene: np.ndarray, least: float) -> _View:
    """Return the statistics of (count, 64) patches. Those of `scene` say how bright each is.

    The gain is the slope of the squared noise against the brightness within a patch. In a single
    frame the two are the same samples, and that slope is their third moment over their second.
    """
    centred = noisy - noisy.mean(axis=1, keepdims=True)
    brightness = scene.mean(axis=1)
    residuals = centred @ _WITHOUT_SLOPE
    relief = (scene - brightness[:, None]) @ _WITHOUT_SLOPE
    energies = np.square(centred @ _TRANSFORM)
    squares = np.square(residuals)
    second = squares.mean(axis=1)
    shares = squares / np.maximum(second, np.finfo(float).tiny)[:, None]
    by_site = (-1, SIDE // 2, 2, SIDE // 2, 2)
    # Differences down and then across take away a slope, and double the deviation of noise.
    site_noise = np.diff(np.diff(noisy.reshape(by_site), axis=1), axis=3) / 2
    return _View(
        brightness=brightness,
        coarse=energies[:, _IS_COARSE].mean(axis=1),
        fine=energies[:, _IS_FINE].mean(axis=1),
        quiet=_quietest(energies[:, _IS_FINE]).mean(axis=1),
        finest=energies[:, _IS_FINEST].mean(axis=1),
        less_fine=energies[:, _IS_LESS_FINE].mean(axis=1),
        second=second,
        fourth=np.square(shares).mean(axis=1),
        skew=(squares * relief).mean(axis=1),
        spread=np.square(relief).mean(axis=1),
        is_clipped=(scene == least).any(axis=1),
        site_brightnesses=scene.reshape(by_site).mean(axis=(1, 3)).reshape(-1, 4),
        site_variances=np.square(site_noise).mean(axis=(1, 3)).reshape(-1, 4),
    )


def _quietest(energies: np.ndarray) -> np.ndarray:
    """Return those of (patches, frequencies) energies whose frequencies usually have the least."""
    totals = np.maximum(energies.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    return energies[:, np.argsort((energies / totals).mean(axis=0))[:_QUIET]]


def _bins_of(brightness: np.ndarray) -> list[np.ndarray]:
    """Return the numbers of the patches in each bin. The rare bright ones get small bins."""
    order = np.argsort(brightness, kind="stable")
    bins = np.array_split(order, min(max(len(order) // _PATCHES_A_BIN, 1), _BINS))
    while len(bins[-1]) >= 2 * _LEAST_PATCHES and len(bins) > 1:
        bins[-1:] = np.array_split(bins[-1], 2)
    return bins


def _measure_flattest(view: _View, members: np.ndarray) -> list[Measurement]:
    """Return measurements of all a bin's patches, of the flatter half, of a quarter, and so on."""
    by_flatness = members[np.argsort(view.coarse[members], kind="stable")]
    counts = [len(members) >> halvings for halvings in range(_MOST_HALVINGS + 1)]
    coarse_ratio = view.coarse[members].mean() / view.fine[members].mean()
    return [
        _measure(_View(*(field[by_flatness[:count]] for field in view)), len(members), coarse_ratio)
        for count in counts
        if count >= _LEAST_PATCHES
    ]


def _unevenness(variances: np.ndarray) -> float:
    """Return how much patches' variances differ beyond chance, as a deviation over their mean."""
    # For normal noise, this ratio is 2 / `_QUIET`, with a relative error of about sqrt(3 / count).
    ratio = variances.var() / variances.mean() ** 2
    by_chance = 2 / _QUIET * (1 + SURE_ERRORS * math.sqrt(3 / len(variances)))
    return math.sqrt(max(ratio - by_chance, 0))


def _measure(view: _View, bin_patches: int, coarse_ratio: float) -> Measurement:
    """Return the measurement of all a view's patches. The other arguments are of their bin."""
    count = len(view.brightness)
    variance = view.quiet.mean()
    # Normal noise has the second of these errors, and a few patches may scatter less by chance.
    relative_error = max(view.quiet.std() / variance, math.sqrt(2 / _QUIET)) / math.sqrt(count)
    spread = view.spread.mean()
    is_clipped = view.is_clipped.mean() > 0.5
    site_variances = view.site_variances.mean(axis=0)
    quietest_site = site_variances.argmin()
    return Measurement(
        brightness=view.brightness.mean(),
        patches=bin_patches,
        variance=variance,
        unevenness=_unevenness(view.quiet),
        relative_error=relative_error,
        fine_variance=view.fine.mean(),
        tilt=view.less_fine.mean() / view.finest.mean(),
        coarse_ratio=coarse_ratio,
        gain=view.skew.mean() / spread,
        gain_error=view.skew.std() / spread / math.sqrt(count),
        kurtosis=view.fourth.mean() - _NORMAL_FOURTH,
        kurtosis_error=view.fourth.std() / math.sqrt(count),
        is_featureless=bool(
            view.second.mean() < _MOST_FEATURELESS_RATIO * variance and not is_clipped
        ),
        site_brightness=view.site_brightnesses[:, quietest_site].mean(),
        site_variance=site_variances[quietest_site],
        is_clipped=bool(is_clipped),
    )
