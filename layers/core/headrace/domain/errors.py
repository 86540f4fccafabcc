"""Why a use case did not do what it was asked. The API turns these into statuses, and the command into exit codes."""


class Declined(Exception):
    """Its message is one line that gives the cause and the fix, and is safe to show to whoever asked."""

    code = "invalid_request"

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class InvalidValue(Declined):
    code = "invalid_value"


class Forbidden(Declined):
    code = "permission_denied"


class NotFound(Declined):
    code = "not_found"


class Conflict(Declined):
    """It could be done at another time, or after something else."""

    code = "conflict"
