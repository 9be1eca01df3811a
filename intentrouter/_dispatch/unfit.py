"""The error for a payload that does not fit its type."""

from .._payloads.faults import PayloadError
from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo


def payload_failure(
    code: ErrorCode, lead: str, error: PayloadError, *, final: bool | None = None
) -> ErrorInfo:
    faults = [f"{each['path']}: {each['message']}" for each in error.errors[:3]]
    if len(error.errors) > len(faults):
        faults.append(f"and {len(error.errors) - len(faults)} more")
    message = f"{lead}: {'; '.join(faults)}"
    return ErrorInfo(code, message, final=final, details={"errors": error.errors})
