"""What can go wrong. The classes follow the status codes in docs/api.md."""

from .proto.report_pb2 import Fallback, Report


class ForgeError(Exception):
    """`report` has the diagnostics of the model, wherever it could be compiled far enough to have any."""

    def __init__(self, message: str, report: Report | None = None, request_id: str = "") -> None:
        super().__init__(message)
        self.report = report
        self.request_id = request_id

    @property
    def fallbacks(self) -> list[Fallback]:
        return [] if self.report is None else list(self.report.fallbacks)


class BadModel(ForgeError, ValueError):
    """The model or an option is invalid."""


class RequirementNotMet(ForgeError):
    """A budget is missed, the program cannot be written, or the converter is not there."""


class ConverterFailed(ForgeError):
    """NXP's converter failed on the model."""


class ServerUnavailable(ForgeError):
    """No daemon was found, or it is overloaded or too slow."""


class AccessDenied(ForgeError):
    """The daemon refused the credentials."""


class AccuracyWarning(UserWarning):
    """The quantized model has lost something that the float model computes."""


BY_STATUS: dict[str, type[ForgeError]] = {
    "INVALID_ARGUMENT": BadModel,
    "FAILED_PRECONDITION": RequirementNotMet,
    "ABORTED": ConverterFailed,
    "UNAVAILABLE": ServerUnavailable,
    "UNIMPLEMENTED": ServerUnavailable,
    "RESOURCE_EXHAUSTED": ServerUnavailable,
    "DEADLINE_EXCEEDED": ServerUnavailable,
    "UNAUTHENTICATED": AccessDenied,
    "PERMISSION_DENIED": AccessDenied,
}
