"""An image compressor built on Bayesian implicit neural representations.

The names in `__all__` are the public API. So are `open`, which a star import must not bring,
`bayesinr.zarr.BayesinrCodec` and `bayesinr.numcodecs.BayesinrCompressor`. All else is private.
Importing this package does not import torch: each name is loaded when it is first used.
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
    from bayesinr.api import (
        compress,
        compress_many,
        decompress,
        decompress_array,
        decompress_file,
        decompress_many,
        fit_prior,
        load_prior,
        save_prior,
        siren_priors,
        thumbnail,
    )
    from bayesinr.api import open as open
    from bayesinr.inr.model import (
        Sine,
        SirenPosterior,
        SirenPrior,
        SmoothStd,
        VarSirenLayer,
        gaussian_analytical_kl,
    )
    from bayesinr.lazy import LazyArray
    from bayesinr.plugin import register_pillow_plugin
    from bayesinr.priors.prior import Prior
    from bayesinr.signals import decode_sample, encode_posterior, fit_posterior, learn_prior

__version__ = "4.0.0"
__all__ = [
    "BayesinrError",
    "ConfigError",
    "DeviceError",
    "FormatError",
    "ImageError",
    "LazyArray",
    "LimitError",
    "LossWarning",
    "OutputError",
    "Prior",
    "PriorError",
    "Sine",
    "SirenPosterior",
    "SirenPrior",
    "SmoothStd",
    "TargetError",
    "VarSirenLayer",
    "compress",
    "compress_many",
    "decode_sample",
    "decompress",
    "decompress_array",
    "decompress_file",
    "decompress_many",
    "encode_posterior",
    "thumbnail",
    "fit_posterior",
    "fit_prior",
    "gaussian_analytical_kl",
    "learn_prior",
    "load_prior",
    "register_pillow_plugin",
    "save_prior",
    "siren_priors",
]
_HOMES = {
    **dict.fromkeys(
        ["compress", "decompress", "decompress_array", "fit_prior", "load_prior"], "api"
    ),
    **dict.fromkeys(["compress_many", "decompress_many", "save_prior", "siren_priors"], "api"),
    **dict.fromkeys(
        ["learn_prior", "fit_posterior", "encode_posterior", "decode_sample"], "signals"
    ),
    **dict.fromkeys(["Sine", "SirenPosterior", "SirenPrior", "SmoothStd"], "inr.model"),
    "decompress_file": "api",
    "thumbnail": "api",
    "open": "api",
    "LazyArray": "lazy",
    **dict.fromkeys(["VarSirenLayer", "gaussian_analytical_kl"], "inr.model"),
    "register_pillow_plugin": "plugin",
    "Prior": "priors.prior",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bayesinr' has no attribute {name!r}")
    if _HOMES[name].startswith(("inr", "signals")):
        import_module("bayesinr.runtime.devices").need_torch()
    return getattr(import_module(f"bayesinr.{_HOMES[name]}"), name)
