"""The integer scale on which the `bayes` format holds the variance of each weight.

A *variance* here is that of the value which a picture gives a weight. It includes the noise, and is
divided by the noise's variance. So a weight of variance `v` has the prior N(0, v - 1), and expects
a KL divergence of log2(v) / 2 bits. Its *log variance* is that KL, in sixteenths of a bit. Log
variances decide how a file's bits are shared among the weights, so they are integers, on which
every machine agrees.
"""

import numpy as np

LOG_VARIANCE_PER_BIT = 16
# A weight below this is not worth the trellis search's time. It is not coded, and stays at 0.
LEAST_CODED_LOG_VARIANCE = 3
STORED_LOG_VARIANCE_OFFSET = 96  # A prior's file adds this, so that a log variance fits a uint8.


def is_coded(log_variances: np.ndarray) -> np.ndarray:
    """Return a mask of the weights whose log variance is large enough for a file to code them."""
    return log_variances >= LEAST_CODED_LOG_VARIANCE


def coded_log_variances(log_variances: np.ndarray) -> np.ndarray:
    """Return the log variances with 0 in the place of every weight that is not coded."""
    return log_variances * is_coded(log_variances)


def variances_of(log_variances: np.ndarray) -> np.ndarray:
    """Return the float32 variances, as multiples of the noise's, that log variances stand for."""
    return np.exp2(log_variances * np.float32(2 / LOG_VARIANCE_PER_BIT), dtype=np.float32)


def coded_variances(log_variances: np.ndarray) -> np.ndarray:
    """Return the variances, with the noise's own 1 for every weight that is not coded."""
    return variances_of(coded_log_variances(log_variances))


def expected_bits(log_variances: np.ndarray) -> float:
    """Return the total KL divergence, in bits, of weights that are just as their prior expects."""
    return int(coded_log_variances(log_variances).sum()) / LOG_VARIANCE_PER_BIT
