"""What came back from a call, and what that means for its line."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

Cause = Literal["dns", "connection", "tls", "key", "name", "timeout", "overload", "server", "request"]


@dataclass(frozen=True, slots=True)
class Reply:
    """The server's own status and body. SageMaker's wrapping has been taken off."""

    status: int
    body: bytes
    retry_after: float | None = None


@dataclass(frozen=True, slots=True)
class NoReply:
    """A call that ended without a whole reply."""

    cause: Cause
    detail: str  # never holds a prompt, an answer or a key
    delivered: bool  # whether the request may have reached the server


@dataclass(frozen=True, slots=True)
class Trouble:
    """Why a check failed, in words for the model's operator."""

    cause: Cause
    message: str


class Meaning(Enum):
    ANSWER = auto()
    REFUSAL = auto()  # the line's own fault: asking again would change nothing
    OVERLOAD = auto()
    DOUBT = auto()  # the line's fault or the endpoint's: a check tells which


def meaning_of(reply: Reply | NoReply) -> Meaning:
    """The meaning by status alone; a 2xx whose body turns out garbled is a doubt."""
    if isinstance(reply, NoReply):
        return Meaning.DOUBT
    if 200 <= reply.status < 300:
        return Meaning.ANSWER
    if reply.status in (429, 503):
        return Meaning.OVERLOAD
    # 424 is how TGI says that its engine died.
    if 400 <= reply.status < 500 and reply.status not in (401, 403, 404, 408, 424):
        return Meaning.REFUSAL
    return Meaning.DOUBT
