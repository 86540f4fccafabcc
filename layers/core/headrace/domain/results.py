"""A line of the output or error file, and the counts that it adds to."""

import re
from dataclasses import dataclass

import msgspec

from headrace.domain.answers import Answer, read_answer, read_json
from headrace.domain.replies import LARGEST_REPLY, Reply

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@dataclass(frozen=True, slots=True)
class Tally:
    completed: int = 0
    failed: int = 0
    size: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    truncated: int = 0  # answers that were cut at their token limit
    cache_reports: int = 0  # answers that gave a count of cached tokens, even 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.completed + other.completed,
            self.failed + other.failed,
            self.size + other.size,
            self.input_tokens + other.input_tokens,
            self.cached_tokens + other.cached_tokens,
            self.output_tokens + other.output_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.truncated + other.truncated,
            self.cache_reports + other.cache_reports,
        )

    @property
    def lines(self) -> int:
        return self.completed + self.failed

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True, slots=True)
class Result:
    text: bytes  # the whole line, with its LF
    tally: Tally


def result_id(batch_id: str, cut: int, line: int) -> str:
    """Names the cut too, so that a page of results can start from an id."""
    return f"batch_req_{batch_id.removeprefix('batch_')}_{cut}_{line}"


def place_of(batch_id: str, text: str) -> tuple[int, int] | None:
    """The cut and line in one of this batch's result ids."""
    match = re.fullmatch(rf"batch_req_{batch_id.removeprefix('batch_')}_([0-9]{{1,12}})_([0-9]{{1,15}})", text)
    return (int(match[1]), int(match[2])) if match else None


def answered(line_id: str, custom_id: str, request_id: str, answer: Answer) -> Result:
    text = _line(line_id, custom_id, _response(request_id, answer.status, answer.body), None)
    tally = Tally(
        completed=1,
        size=len(text),
        input_tokens=answer.input_tokens,
        cached_tokens=answer.cached_tokens or 0,
        output_tokens=answer.output_tokens,
        reasoning_tokens=answer.reasoning_tokens,
        truncated=int(answer.truncated),
        cache_reports=int(answer.cached_tokens is not None),
    )
    return Result(text, tally)


class _Response(msgspec.Struct):
    status_code: int
    body: msgspec.Raw


class _OutputLine(msgspec.Struct):
    response: _Response


def is_truncated(endpoint: str, text: bytes) -> bool:
    """Whether a line of the output file holds an answer that was cut at its token limit."""
    response = msgspec.json.decode(text, type=_OutputLine).response
    answer = read_answer(endpoint, Reply(response.status_code, bytes(response.body)))
    return isinstance(answer, Answer) and answer.truncated


def refused(line_id: str, custom_id: str, request_id: str, reply: Reply) -> Result:
    """The error line that keeps the model's reply."""
    return _failed(_line(line_id, custom_id, _response(request_id, reply.status, _as_json(reply.body)), None))


def invalid(line_id: str, custom_id: str, request_id: str, reply: Reply, reason: str) -> Result:
    """The error line for a 2xx that is no answer. The reason goes on from "the reply"."""
    message = f"The reply {reason}, so it is not an answer. See response.body, and the model server's log."
    response = _response(request_id, reply.status, _as_json(reply.body))
    return _failed(_line(line_id, custom_id, response, {"code": "invalid_answer", "message": message}))


def too_large(line_id: str, custom_id: str) -> Result:
    fix = "Ask for less in one request: fewer inputs, choices, tokens or logprobs."
    message = f"The reply is over the limit of {LARGEST_REPLY >> 20} MiB. {fix}"
    return unanswered(line_id, custom_id, "answer_too_large", message)


def unanswered(line_id: str, custom_id: str | None, code: str, message: str) -> Result:
    return _failed(_line(line_id, custom_id, None, {"code": code, "message": message}))


def _failed(text: bytes) -> Result:
    return Result(text, Tally(failed=1, size=len(text)))


def _as_json(body: bytes) -> bytes:
    try:
        return read_json(body, _decode_fields)[0]
    except (ValueError, RecursionError):
        return msgspec.json.encode({"error": {"message": body[:65_536].decode(errors="replace")}})


def _response(request_id: str, status: int, body: bytes) -> dict[str, object]:
    return {"status_code": status, "request_id": request_id, "body": msgspec.Raw(body)}


def _line(line_id: str, custom_id: str | None, response: object, error: object) -> bytes:
    return as_line(msgspec.json.encode({"id": line_id, "custom_id": custom_id, "response": response, "error": error}))


def as_line(text: bytes) -> bytes:
    """JSON with an LF at its end, and nothing else at which `str.splitlines` would cut."""
    # In valid JSON a raw LF or CR is only ever spacing, and these three only ever stand inside a string.
    text = text.replace(b"\n", b"").replace(b"\r", b"")
    if not text.isascii():
        for separator in "\x85\u2028\u2029":
            text = text.replace(separator.encode(), rb"\u%04x" % ord(separator))
    return text + b"\n"
