"""`bayesinr fit-prior`."""

import os
from functools import cache
from pathlib import Path
from typing import Annotated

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
from bayesinr.codecs.registry.kinds import EXACT_KIND
from bayesinr.curves import check_log, write_log
from bayesinr.limits import MAX_PIXELS
from bayesinr.priors.store import data_folder
from bayesinr.settings import AUTO


def fit_prior(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(readable=False, help="Folders of images. [default: the current one]"),
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The prior's file.")] = Path(
        "prior.safetensors"
    ),
    config: Annotated[
        str | None,
        typer.Option(help="Fit from nothing: a shipped config, such as bayes, or a TOML file."),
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

    from bayesinr.io.reading import use_own_pixel_limit
    from bayesinr.training.fit import fit, plan_fit, sources_in, usual_start

    use_own_pixel_limit(max_pixels)
    if log:
        check_log(log, force, output)
    chosen, is_first_rank = Machine(device, note=warn), os.environ.get("RANK", "0") == "0"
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
                *(output, plan, chosen),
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
        write_log(log, [("", x) for x in fitted.log], force)
    if not quiet:
        is_exact = fitted.prior.kind == EXACT_KIND
        say(
            f"{output}: {'an' if is_exact else 'a'} {fitted.prior.kind} prior with id "
            f"{fitted.prior.id}, {fitted.size:,} bytes, from {counted(fitted.images, 'image')} in "
            f"{counted(fitted.prior.history.steps, 'step')}"
        )
        if (held := fitted.measured) and is_exact:
            say(
                f"On crops of {counted(held.images, 'held-aside image')}, lossless: "
                f"{held.bpp:.3f} bpp."
            )
        elif held:
            say(
                f"On crops of {counted(held.images, 'held-aside image')}, at --effort fast: "
                f"{held.bpp:.3f} bpp and {held.psnr:.2f} dB."
            )
        else:
            say("No image could be held aside, so the prior was not measured.")
        if (gain := fitted.gain) and gain.images_to_repay:
            say(
                f"Files of {counted(gain.images, 'held-aside image')} are {gain.saved_share:.1%} "
                f"smaller{' at equal PSNR' * (not is_exact)}. "
                f"About {counted(gain.images_to_repay, 'image')} repay the "
                "prior's own size."
            )
        elif gain:
            say(
                f"Nothing was gained on {counted(gain.images, 'held-aside image')} "
                f"({-gain.saved_share:+.1%} bytes). Keep to the prior that you started from, or "
                "give more images or minutes."
            )
    warn(
        f"Keep {output} safe: a file made with it cannot be opened without it. It is found "
        f"in such a file's folder, in any above that, or in {data_folder()}."
    )
