"""The `bayesinr fit-prior` command: its options, and its report of the prior that was fitted.

Whatever needs numpy or torch is imported inside the command, so that `--help` starts quickly.
"""

import math
import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bayesinr.cli.common import (
    DeviceOption,
    Force,
    Log,
    MaxPixels,
    Quiet,
    counted,
    progress_bar,
    say,
    warn,
)
from bayesinr.codecs.registry.kinds import EXACT_KIND, LOSSLESS_KINDS
from bayesinr.curves import check_log, write_log
from bayesinr.limits import MAX_PIXELS
from bayesinr.priors.store import data_folder
from bayesinr.settings import AUTO, FOLDER_PRIOR

if TYPE_CHECKING:
    from bayesinr.prior_fitting.fit import Fitted
    from bayesinr.prior_fitting.gain import Gain, Measurement


def fit_prior(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(readable=False, help="Folders of images. [default: the current one]"),
    ] = None,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="The prior's file.")] = Path(
        FOLDER_PRIOR
    ),
    config: Annotated[
        str | None,
        typer.Option(
            help="Fit a new prior by a recipe: a shipped config or a TOML file. "
            "The configs photo and bayes start from shipped weights."
        ),
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(
            "--from",
            help="The prior to fine-tune. [default: exact for measurements, and photo for photos]",
        ),
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(help="The time limit. [default: 10, or the config's]")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the output.")] = False,
    log: Log = None,
    device: DeviceOption = AUTO,
    max_pixels: MaxPixels = MAX_PIXELS,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Learn a prior from your own images."""
    if config is not None and start is not None:
        raise typer.BadParameter("give only one of --config and --from")
    if minutes is not None and not 0 < minutes < 1e6:
        raise typer.BadParameter(f"--minutes must be above 0, not {minutes}")

    from bayesinr.runtime.devices import Machine, need_torch

    need_torch()

    from bayesinr.io.pillow import use_own_pixel_limit
    from bayesinr.prior_fitting.fit import fit
    from bayesinr.prior_fitting.plan import plan_fit, sources_in, usual_start

    use_own_pixel_limit(max_pixels)
    if log:
        check_log(log, force, output)
    machine = Machine(device, note=warn)
    is_first_rank = os.environ.get("RANK", "0") == "0"  # Under `torchrun`, only this one reports.
    # The folders are searched on first use, so that a wrong option is refused before that.
    sources = cache(lambda: sources_in(folders or [Path()], warn))
    plan = plan_fit(
        output,
        lambda: usual_start(sources(), max_pixels),
        config=config,
        start=start,
        minutes=minutes,
        resume=resume,
        force=force,
    )
    try:
        with progress_bar("fit-prior", quiet or not is_first_rank) as progress:
            fitted = fit(
                sources(),
                output,
                plan,
                machine,
                max_pixels=max_pixels,
                progress=progress,
                note=warn,
                is_logged=bool(log),
            )
    except KeyboardInterrupt:
        if os.path.isfile(output):
            warn(f"{output} holds the best prior so far; add --resume to go on from it")
        raise
    if not is_first_rank:
        return
    if log:
        write_log(log, [("", point) for point in fitted.log], force)
    if not quiet:
        _report(fitted, output)
    warn(
        f"Keep {output} safe: a file made with it cannot be opened without it. It is found "
        f"in such a file's folder, in any above that, or in {data_folder()}."
    )


def _report(fitted: "Fitted", output: Path) -> None:
    """Print what the prior is, how it does on the images held aside, and where it is used."""
    prior = fitted.prior
    is_exact = prior.kind in LOSSLESS_KINDS
    article = "an" if prior.kind == EXACT_KIND else "a"
    say(
        f"{output}: {article} {prior.kind} prior with id {prior.id}, {fitted.size:,} bytes, "
        f"from {counted(fitted.images, 'image')} in {counted(prior.history.steps, 'step')}"
    )
    if fitted.seconds_to_measure:
        say(
            "The prior was not measured, since its config codes an image so slowly. A run of "
            f"--minutes {math.ceil(fitted.seconds_to_measure / 60)} or more measures it."
        )
    else:
        say(_measurement_line(fitted.measured, is_exact))
    if fitted.gain:
        say(_gain_line(fitted.gain, is_exact))
    if os.path.realpath(output) == os.path.realpath(FOLDER_PRIOR):
        say("In this folder, compress now uses it where it suits, unless --prior names another.")


def _measurement_line(measured: "Measurement | None", is_exact: bool) -> str:
    """Return the sentence that gives the rate and the PSNR on the images held aside."""
    if measured is None:
        return "No image could be held aside, so the prior was not measured."
    images = counted(measured.images, "held-aside image")
    if is_exact:
        return f"On crops of {images}, lossless: {measured.bpp:.3f} bpp."
    return (
        f"On crops of {images}, at --effort fast: "
        f"{measured.bpp:.3f} bpp and {measured.psnr:.2f} dB."
    )


def _gain_line(gain: "Gain", is_exact: bool) -> str:
    """Return the sentences that say what the prior saves over the one that it started from."""
    from bayesinr.prior_fitting.gain import FEWEST_IMAGES
    from bayesinr.prior_fitting.held_aside import images_to_hold_aside

    images = counted(gain.images, "held-aside image")
    if gain.interval is None:
        return (
            f"With {images}, there are too few to tell whether anything was gained. Give at least "
            f"{images_to_hold_aside(FEWEST_IMAGES)} images, or compare the priors with eval."
        )
    least, most = gain.interval
    worst, best = gain.extremes
    spread = f"95% interval {least:z.1%} to {most:z.1%}; single images {worst:z.1%} to {best:z.1%}"
    condition = "" if is_exact else " at equal PSNR"
    if gain.images_to_repay:
        return (
            f"Files of {images} are {gain.saved_share:.1%} smaller{condition} ({spread}). "
            f"About {counted(gain.images_to_repay, 'image')} repay the prior's own size."
        )
    if least < 0 < most:
        verdict = f"The {images} are too few to tell whether anything was gained"
    else:
        verdict = f"Nothing was gained on {images}"
    return (
        f"{verdict}: the saving{condition} is {gain.saved_share:z.1%} ({spread}). "
        "Keep to the prior that you started from, or give more images or minutes."
    )
