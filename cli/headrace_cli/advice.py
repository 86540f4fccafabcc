"""What to do about an ended batch's failed and truncated lines. A plain retry is offered only where it can work."""

import re
from collections import Counter
from collections.abc import Iterable

from headrace.domain.batches import ENDED
from headrace.domain.bodies import LIMIT_OF
from headrace_client import Batch
from headrace_client.results import Cause

_PASSING = r"batch_cancelled|batch_expired|connection_error|invalid_answer|HTTP (2..|408|409|425|429|5..)"
# By the pattern of a cause's code. Any other is a fault of the input file.
_REMEDIES = {
    _PASSING: "may pass as they are: {retry}",
    r"request_timeout": "need a higher request_timeout_seconds, or a lower token limit: {retry} --set {limit}=N",
    r"answer_too_large": "need a smaller reply: {retry} --set {limit}=N",
    r"request_crashed_endpoint": "would crash the server again. Its log should say what to change.",
    r"HTTP (3..|401|403|404|405|407)": "can be retried once the model's address, name or key has been put right.",
    r"HTTP ...": "would be refused again unless changed: {retry} --set NAME=VALUE",
    r"model_not_found": "need a registered model: {retry} --set model=NAME",
}
_MEND = "must be put right in the input file, and sent in a new batch."


def next_steps(batch: Batch, causes: Iterable[Cause]) -> list[str]:
    if batch.status not in ENDED:
        return []
    lines: Counter[str] = Counter()
    for cause in causes:
        remedy = next((each for codes, each in _REMEDIES.items() if re.fullmatch(codes, cause.code)), _MEND)
        lines[remedy] += cause.count
    retry, limit = f"headrace batches retry {batch.id}", LIMIT_OF.get(batch.endpoint, "max_tokens")
    steps = [
        f"Failed lines ({count:,}) {remedy.format(retry=retry, limit=limit)}" for remedy, count in lines.most_common()
    ]
    if count := batch.truncated_requests:
        steps.append(f"Truncated answers ({count:,}) need a higher token limit: {retry} --truncated --set {limit}=N")
    return steps
