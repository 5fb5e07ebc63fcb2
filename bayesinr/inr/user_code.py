"""Calling and checking the code that a researcher puts into the model.

A subclass may spell its arguments in several ways, and may have defaults of its own. Whatever
cannot take effect raises a `ConfigError` that says what to write in its place.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from torch import nn

from bayesinr.errors import ConfigError
from bayesinr.inr.network.shape import SirenShape


class WithActivation(nn.Module):
    """A module whose `activation` is checked when it is set, and may be a function or a module."""

    def __setattr__(self, name: str, value: Any) -> None:
        """Set an attribute. A plain function may replace a module as the `activation`."""
        if name == "activation":
            _check_activation(value)
            self._modules.pop(name, None)
        super().__setattr__(name, value)


def _check_activation(activation: Any) -> None:
    """Raise a `ConfigError` unless this is `None`, or something that a tensor can be passed to."""
    if isinstance(activation, type):
        name = activation.__name__
        raise ConfigError(f"activation must be an instance, such as {name}(), and not the class")
    if activation is not None and not callable(activation):
        raise ConfigError(
            "activation must be a function or a module, such as torch.tanh or nn.Tanh(), "
            f"not {activation!r}"
        )


def accepts(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> bool:
    """Return whether a function's signature allows these arguments."""
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def call_form(
    module: nn.Module, arguments: Sequence[Any], masks: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the arguments and the keywords by which a module's `forward` gets its `masks`.

    They go by name, unless `forward` has other names for them and takes them after `arguments`.
    """
    has_their_names = masks.keys() <= inspect.signature(module.forward).parameters.keys()
    if not has_their_names and accepts(module.forward, *arguments, *masks.values()):
        return (*arguments, *masks.values()), {}
    if not accepts(module.forward, *arguments, **masks):
        raise ConfigError(
            f"{type(module).__name__}.forward must take {len(arguments)} arguments, and then "
            f"{' and '.join(masks)}, which freeze the weights that have been coded"
        )
    return tuple(arguments), masks


def refuse_overridden_defaults(model_class: type, shape: SirenShape, remedy: str) -> None:
    """Raise a `ConfigError` if a class has its own default `w0` or `c`, and a prior has another.

    The prior's would take its place. `remedy` tells the user where to set it.
    """
    parameters = inspect.signature(model_class).parameters
    for name in ("w0", "c"):
        default = parameters[name].default if name in parameters else inspect.Parameter.empty
        of_prior = getattr(shape, name)
        if default not in (inspect.Parameter.empty, SirenShape._field_defaults[name], of_prior):
            raise ConfigError(
                f"{model_class.__name__} has the default {name}={default}, but the prior has "
                f"{name}={of_prior} and decides it; {remedy}"
            )
