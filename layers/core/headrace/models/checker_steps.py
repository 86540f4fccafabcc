"""What the operator's commands ask of the checker. The reply is their finding, or {"problem": why there is none}."""

import asyncio
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import msgspec

from headrace.aws.reads import work_for
from headrace.aws.stack import Stack
from headrace.domain.deployments import Deployment
from headrace.domain.faults import quoted
from headrace.domain.models import Model
from headrace.domain.replies import Trouble
from headrace.models.check import check_model
from headrace.models.connect import NoRoom
from headrace.models.profile import measure
from headrace.models.workloads import Workload


class _CannotProbe(Exception):
    pass


def check_round(stack: Stack, event: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return asdict(asyncio.run(check_model(stack, _model(stack, event["model"]), patience=60)))
    except (_CannotProbe, NoRoom) as error:
        return {"problem": str(error)}


def profile_part(stack: Stack, event: Mapping[str, Any], ends_at: float) -> dict[str, Any]:
    workload = msgspec.convert(event["workload"], Workload)
    try:
        model = _model(stack, event["model"])
        if work := work_for(stack, model.name):
            raise _CannotProbe(f"Model {quoted(model.name)} has work ({work}). Profile it when that has ended.")
        found = asyncio.run(measure(stack, model, workload, event["concurrency"], event["samples"], ends_at))
    except (_CannotProbe, NoRoom) as error:
        return {"problem": str(error)}
    return {"problem": found.message} if isinstance(found, Trouble) else asdict(found)


def _model(stack: Stack, name: str) -> Model:
    entry = stack.models.entry(name)
    if entry is None:
        raise _CannotProbe(f'Model {quoted(name)} is not registered. See "headrace models list".')
    if entry.problem:
        raise _CannotProbe(entry.problem)
    if entry.model.deploy and (state := stack.state.upsert(Deployment(name), Deployment.note_use).state) != "ready":
        raise _CannotProbe(f'Model {quoted(name)} is {state}. "headrace models deploy" brings it up.')
    return entry.model
