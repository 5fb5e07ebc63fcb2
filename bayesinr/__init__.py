"""An image compressor built on Bayesian implicit neural representations.

The names in `__all__` are the public API. Every submodule is private. Importing this package does
not import torch: each name is loaded when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayesinr.errors import (
    BayesinrError,
    ConfigError,
    DeviceError,
    FormatError,
    ImageError,
    LimitError,
    LossWarning,
    OutputError,
    PriorError,
    TargetError,
)

if TYPE_CHECKING:
    from bayesinr.api import compress, decompress, fit_prior, load_prior
    from bayesinr.model.siren import SirenPosterior, SirenPrior, VarSirenLayer
    from bayesinr.plugin import register_pillow_plugin
    from bayesinr.prior.file import Prior

__version__ = "1.0.0"
__all__ = [
    "BayesinrError",
    "ConfigError",
    "DeviceError",
    "FormatError",
    "ImageError",
    "LimitError",
    "LossWarning",
    "OutputError",
    "Prior",
    "PriorError",
    "SirenPosterior",
    "SirenPrior",
    "TargetError",
    "VarSirenLayer",
    "compress",
    "decompress",
    "fit_prior",
    "load_prior",
    "register_pillow_plugin",
]
_HOMES = {
    **dict.fromkeys(["compress", "decompress", "fit_prior", "load_prior"], "api"),
    **dict.fromkeys(["SirenPosterior", "SirenPrior", "VarSirenLayer"], "model.siren"),
    "register_pillow_plugin": "plugin",
    "Prior": "prior.file",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bayesinr' has no attribute {name!r}")
    return getattr(import_module(f"bayesinr.{_HOMES[name]}"), name)
