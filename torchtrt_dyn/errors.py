"""The exception and warning types."""

import warnings


class GuardWarning(UserWarning):
    """At some size in its profile, the engine may not give eager PyTorch's answer."""


def warn(message: str) -> None:
    # The message has the model's own source line. No frame near this one is the user's.
    warnings.warn(message, GuardWarning, stacklevel=2)


class ConversionError(RuntimeError):
    """An operator could not be converted. The message has its sizes and its source line."""


class EngineError(RuntimeError):
    """TensorRT would refuse to build this network, or to run it on these inputs."""


class NotVerifiedError(RuntimeError):
    """The CPU evaluation lacks something that the network uses, so it has no answer."""


class UsageError(ValueError):
    """A command was given something that it cannot work with."""
