"""A worker's metrics, gathered between reports."""

from collections import Counter

from headrace.domain.results import Tally
from headrace.telemetry import emit


class Meter:
    def __init__(self, model: str) -> None:
        self._model = model
        self._stored = Tally()
        self._errors: Counter[str] = Counter()

    def stored(self, tally: Tally) -> None:
        self._stored += tally

    def error(self, kind: str) -> None:
        self._errors[kind] += 1

    def report(self) -> None:
        done, errors, self._stored, self._errors = self._stored, self._errors, Tally(), Counter()
        counts = {"Lines": done.lines, "FailedLines": done.failed}
        emit(counts | {"InputTokens": done.input_tokens, "OutputTokens": done.output_tokens}, model=self._model)
        for kind, count in errors.items():
            emit({"Errors": count}, model=self._model, kind=kind)
