"""Why a use case did not do what it was asked. The API turns these into statuses, and the command into exit codes."""


class Declined(Exception):
    """Its message is one line that gives the cause and the fix, and is safe to show to whoever asked."""


class InvalidValue(Declined):
    pass


class NotFound(Declined):
    pass


class Conflict(Declined):
    """It could be done at another time, or after something else."""
