"""What a run of `fit-prior` is to do: its images, what it starts from, and how long it takes.

A run fits a prior *from a config*, or *fine-tunes* a finished prior, which is then its *parent*, or
*resumes* the run that wrote its output. A *source* is an image's file or a picture in memory.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bayesinr.archive.scan import find_images
from bayesinr.codecs.loading import as_prior, load_config
from bayesinr.errors import BayesinrError, ConfigError, ImageError, PriorError
from bayesinr.image.picture import Picture
from bayesinr.io.reading import read_picture
from bayesinr.priors.config import Config
from bayesinr.priors.prior import History, Prior
from bayesinr.priors.store import known_priors
from bayesinr.runtime.files import refuse_existing
from bayesinr.settings import DEFAULT_PRIOR, EXACT_PRIOR
from bayesinr.training.pool import Source

_TUNING_MINUTES = 10.0  # The default length of a run that fine-tunes.
_VOTERS = 7  # The most images that are read to choose a parent.


@dataclass(frozen=True)
class Plan:
    """The choices for one run, made before any training."""

    config: Config
    start: Prior | None  # The first tensors. Without it, the config says how to begin.
    history: History  # The steps and the time of earlier runs, and the parent's hash.
    seconds: float  # The time limit.
    baseline: Prior | None  # The prior that the result is compared with.


def sources_in(inputs: Sequence[Source], note: Callable[[str], None]) -> list[Source]:
    """Return the sources with each folder replaced by its images. Files come before pictures."""
    paths = [source for source in inputs if isinstance(source, Path)]
    pictures = [source for source in inputs if isinstance(source, Picture)]
    sources: list[Source] = [*find_images(paths, note), *pictures]
    if not sources:
        raise ImageError("there are no images to fit to")
    return sources


def usual_start(sources: list[Source], max_pixels: int) -> str:
    """Return the name of the prior that `compress` would use for most of a few of the sources."""
    stride = -(-len(sources) // _VOTERS)
    votes_for_exact = 0
    for source in sources[::stride]:
        with suppress(BayesinrError):
            picture = source if isinstance(source, Picture) else read_picture(source, max_pixels)
            votes_for_exact += 1 if picture.is_measurement else -1
    return EXACT_PRIOR if votes_for_exact > 0 else DEFAULT_PRIOR


def plan_fit(
    output: Path,
    default_start: Callable[[], str],
    *,
    config: str | Path | None,
    start: str | Path | Prior | None,
    minutes: float | None,
    resume: bool,
    force: bool,
) -> Plan:
    """Return the plan for a caller's options, and refuse those that do not go together.

    `default_start` names the prior to fine-tune. It reads images, so it is called only if there is
    neither a `config` nor a `start`.
    """
    if config is not None and start is not None:
        raise ConfigError("give only one of config and from: a prior carries its own config")
    if minutes is not None and not 0 < minutes < 1e6:
        raise ConfigError(f"minutes must be above 0, not {minutes}")
    if resume:
        return _plan_resumed(output, None if config is None else load_config(config), minutes)

    refuse_existing(output, force)
    if config is not None:
        loaded = load_config(config)
        seconds = 60 * (minutes or loaded.fit.minutes)
        return Plan(loaded, start=None, history=History(), seconds=seconds, baseline=None)

    parent = as_prior(start or default_start())
    history = History(parent=parent.hash.hex())
    seconds = 60 * (minutes or _TUNING_MINUTES)
    return Plan(parent.config, start=parent, history=history, seconds=seconds, baseline=parent)


def _plan_resumed(output: Path, config: Config | None, minutes: float | None) -> Plan:
    """Return the plan that goes on from the prior at `output`, under its config or a new one."""
    if not os.path.isfile(output):
        raise PriorError(f"{output}: there is nothing to resume; leave out --resume to start")
    checkpoint = as_prior(output.absolute())
    config = config or checkpoint.config
    if config.lasting() != checkpoint.config.lasting():
        raise ConfigError(f"{output} has another network or other rates; resume without a config")

    history = checkpoint.history
    baseline = _parent_of(checkpoint, output.parent) if history.parent else None
    if minutes:
        seconds = 60 * minutes
    elif history.seconds_left:  # The earlier run was interrupted.
        seconds = history.seconds_left
    elif baseline:
        seconds = 60 * _TUNING_MINUTES
    else:
        seconds = 60 * config.fit.minutes
    return Plan(config, start=checkpoint, history=history, seconds=seconds, baseline=baseline)


def _parent_of(checkpoint: Prior, folder: Path) -> Prior:
    """Return the prior that a checkpoint was tuned from, or the checkpoint if that one is lost."""
    for candidate in known_priors(folder):
        if candidate.hash.hex() == checkpoint.history.parent:
            return as_prior(candidate)
    return checkpoint
