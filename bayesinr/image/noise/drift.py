"""Finding how far a scene has moved between two frames of a film.

The difference between two frames holds only noise if the scene is at the same place in both. A
stage that drifts leaves its fine texture in the difference, where it would be taken for noise. So
the second frame is read at the *drift*: the shift at which the frames' fine detail agrees best.

Only whole pixels can be undone, since to interpolate would smooth the noise too.
"""

import numpy as np

MOST_DRIFT = 32  # In pixels a frame, along each axis.
_LEAST_FREQUENCY = 0.1  # In cycles a pixel. Below it, a frame's own edges show along each axis.
_LEAST_FINE_FREQUENCY = 0.44  # For both axes together. The noise is measured above it.
_CHANCE_ERRORS = 6  # Noise alone reaches no correlation of so many standard errors, at any shift.
_SURE_CORRELATION = 0.3  # So strong a correlation is no chance, whatever the spread.
_WINDOW = 15  # The strength of detail is taken from a square of so many pixels a side.
_FRACTIONS = np.linspace(-1, 1, 65)  # These parts of a pixel are tried around the best shift.
# A difference may hold this much texture, as a share of its noise. The share is small, since all of
# that texture may lie in one part of the frame.
_MOST_LEFT_OVER = 0.03


def drift_between(first: np.ndarray, second: np.ndarray) -> tuple[int, int] | None:
    """Return how many rows down and columns across the scene has moved between two frames.

    The frames are finite float64 planes of one shape. The result is (0, 0) if they share no fine
    detail. It is `None` if much of that has moved by a fraction of a pixel, so that no shift
    takes it out of their difference.
    """
    first = _evened_detail(first)
    second = _evened_detail(second)
    correlations = np.fft.irfft2(_cross_spectrum(first, second), first.shape, norm="forward")
    downs, acrosses = (_shifts_along(length) for length in first.shape)
    correlations = correlations[np.ix_(downs, acrosses)]
    row, column = np.unravel_index(correlations.argmax(), correlations.shape)
    down = int(downs[row])
    across = int(acrosses[column])
    # Nearly all shifts are wrong, so their spread is that of chance. A regular pattern agrees at
    # many shifts, but then far better than chance allows.
    by_chance = min(_CHANCE_ERRORS * correlations.std(), _SURE_CORRELATION)

    # The transform wraps around, so the parts that only one frame shows are cut off first.
    first = first[_overlap(-down, first.shape[0]), _overlap(-across, first.shape[1])]
    second = second[_overlap(down, second.shape[0]), _overlap(across, second.shape[1])]
    nearby = _correlations_nearby(first, second)
    if nearby.max() <= by_chance:
        return 0, 0
    at_whole_pixel = nearby[len(_FRACTIONS) // 2, len(_FRACTIONS) // 2]
    # What does not correlate is what the difference holds, and at the best fraction that is noise.
    is_undone = 1 - at_whole_pixel <= (1 + _MOST_LEFT_OVER) * (1 - nearby.max())
    return (down, across) if is_undone else None


def _evened_detail(frame: np.ndarray) -> np.ndarray:
    """Return a frame's fine detail, scaled to one strength everywhere.

    Texture in the dark would otherwise be lost among the larger noise of bright areas.
    """
    detail = frame - _local_means(frame, 3)
    energy = _local_means(np.square(detail), _WINDOW)
    return np.divide(detail, np.sqrt(np.abs(energy)), np.zeros_like(detail), where=energy > 0)


def _local_means(plane: np.ndarray, side: int) -> np.ndarray:
    """Return the mean of a square with an odd `side` around each sample."""
    for _ in range(2):  # Each turn averages down the columns, and transposes.
        totals = np.pad(plane, ((side // 2 + 1, side // 2), (0, 0)), "edge").cumsum(axis=0)
        plane = (totals[side:] - totals[:-side]).T / side
    return plane


def _cross_spectrum(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the half spectrum of two frames' correlation in their fine detail, as `rfft2` has it.

    Equal frames have a correlation of 1.
    """
    downwards = np.abs(np.fft.fftfreq(first.shape[0]))[:, None]
    sideways = np.fft.rfftfreq(first.shape[1])
    is_fine = downwards + sideways > _LEAST_FINE_FREQUENCY
    is_fine &= (downwards > _LEAST_FREQUENCY) & (sideways > _LEAST_FREQUENCY) & (sideways < 0.5)
    first_spectrum = np.fft.rfft2(first) * is_fine
    second_spectrum = np.fft.rfft2(second) * is_fine
    # Each frequency of a half spectrum stands for two.
    energy = 2 * np.linalg.norm(first_spectrum) * np.linalg.norm(second_spectrum)
    return first_spectrum.conj() * second_spectrum / (energy or 1)


def _correlations_nearby(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return two frames' correlation at each pair of `_FRACTIONS` of a pixel, down and across."""
    spectrum = _cross_spectrum(first, second)
    downwards = np.exp(2j * np.pi * np.outer(_FRACTIONS, np.fft.fftfreq(first.shape[0])))
    sideways = np.exp(2j * np.pi * np.outer(np.fft.rfftfreq(first.shape[1]), _FRACTIONS))
    return 2 * (downwards @ spectrum @ sideways).real


def _shifts_along(length: int) -> np.ndarray:
    """Return the shifts that are tried along an axis. Each leaves over half of it in common."""
    most = min(MOST_DRIFT, (length - 1) // 2)
    return np.arange(-most, most + 1)


def _overlap(shift: int, length: int) -> slice:
    """Return the part of an axis whose scene was in view too before it moved by `shift`."""
    return slice(max(shift, 0), length + min(shift, 0))
