"""The *folder's prior*: `prior.safetensors` in the current folder, which `fit-prior` writes.

`compress` uses it when no prior is named. The user did not ask for it by name, so nothing about it
is an error: where it cannot serve, one line says why, and the shipped prior takes its place. The
Python functions never look for it.
"""

import os

from bayesinr.archive.destination import Destination
from bayesinr.archive.pack_plan import Task
from bayesinr.bitstream.envelope import read_prior_id
from bayesinr.cli.common import warn
from bayesinr.codecs.loading import as_prior
from bayesinr.encode.request import Request
from bayesinr.errors import ConfigError, PriorError
from bayesinr.priors.prior import Prior
from bayesinr.settings import FOLDER_PRIOR


def read_folder_prior(destination: Destination) -> Prior | None:
    """Return the folder's prior, if there is a sound one and its copy can go with the results."""
    if not os.path.lexists(FOLDER_PRIOR):
        return None
    if not os.path.isfile(FOLDER_PRIOR):
        _say_unused("it is not a file" if os.path.exists(FOLDER_PRIOR) else "it is a broken link")
        return None
    if destination.is_stream:
        _say_unused("no copy of it can go with a pipe")
        return None
    try:
        return as_prior(FOLDER_PRIOR)
    except PriorError as error:
        _say_unused(str(error).removeprefix(f"{FOLDER_PRIOR}: "))
        return None


def offer_folder_prior(request: Request, prior: Prior) -> Request:
    """Return the request with the folder's prior, or unchanged if that does not suit it."""
    try:
        return request.with_folder_prior(prior)
    except ConfigError as error:
        cause, _, _advice = str(error).partition(";")  # The advice is for one who named the prior.
        _say_unused(cause)
        return request


def request_to_compare(task: Task, request: Request) -> Request:
    """Return the request by which a result that exists is made again, to be compared with it.

    A result that was made without the folder's prior is also made again without it.
    """
    prior = request.folder_prior
    if prior is None or read_prior_id(task.output) == prior.id:
        return request
    return request.without_folder_prior()


def _say_unused(cause: str) -> None:
    """Tell the user why the folder's prior serves none of this run's files."""
    warn(f"{FOLDER_PRIOR} is not used: {cause}")
