"""The exception and warning types."""


class GuardWarning(UserWarning):
    """At some size that was asked for, the engine may not give eager PyTorch's answer."""


class ConversionError(RuntimeError):
    """An operator could not be converted. The message has its sizes and its source line."""


class EngineError(RuntimeError):
    """TensorRT would refuse to build this network, or to run it on these inputs."""


class NotVerifiedError(RuntimeError):
    """The CPU evaluation lacks something that the network uses, so it has no answer."""


class UsageError(ValueError):
    """The pack was given something that it cannot work with."""


class BranchError(UsageError):
    """The sides of a branch on a value cannot be joined."""

    def __init__(self, source: str | None, cause: str, advice: str) -> None:
        super().__init__(source, cause, advice)

    def __str__(self) -> str:
        source, cause, advice = self.args
        return f"An engine cannot follow the branch on a value at {source}\n{cause} {advice}"


class UnsoundError(RuntimeError):
    """No engine of a model could be verified. The message has the report."""


def summary(error: BaseException) -> str:
    # The FX interpreter appends the whole graph's context after a blank line.
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10) * 2)[0]}"
