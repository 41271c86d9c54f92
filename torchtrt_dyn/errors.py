"""The exception types."""


class ConversionError(RuntimeError):
    """An operator could not be converted. The message has its sizes and its source line."""


class EngineError(RuntimeError):
    """TensorRT would refuse to build this network, or to run it on these inputs."""


class NotVerifiedError(RuntimeError):
    """The CPU evaluation lacks something that the network uses, so it has no answer."""


class UsageError(ValueError):
    """A command was given something that it cannot work with."""
