"""What the client raises."""


class HeadraceError(Exception):
    """A failure that the user can act on. Its message is one line that gives the cause and the fix."""


class UsageError(HeadraceError):
    """A wrong argument, setting or input, found before anything was sent."""


class Unavailable(HeadraceError):
    """No reply, or one that says to try again."""
