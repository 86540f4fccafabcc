"""Looking at the registry, and taking models out of it."""

from dataclasses import asdict
from difflib import get_close_matches
from typing import Any

from headrace.aws.deployments import all_deployments, endpoint_of, steer
from headrace.aws.reads import work_for
from headrace.aws.stack import Stack
from headrace.domain.deployments import Deployment, Stage
from headrace.domain.faults import quoted
from headrace.domain.registrations import ModelEntry
from headrace_cli.problems import Problem
from headrace_cli.terminal import duration, local_time, print_table, printable

Json = dict[str, Any]


def registered(stack: Stack, name: str) -> ModelEntry:
    entries = {entry.name: entry for entry in stack.models.entries()}
    if name not in entries:
        guess = "".join(f"Did you mean {quoted(close)}? " for close in get_close_matches(name, entries, 1))
        raise Problem(f'Model {quoted(name)} is not registered. {guess}See "headrace models list".')
    return entries[name]


def refuse_while_it_has_work(stack: Stack, name: str) -> None:
    if work := work_for(stack, name):
        raise Problem(f'Model {quoted(name)} has work ({work}). Wait for it, or use "headrace batches cancel".')


def remove(stack: Stack, name: str) -> Deployment | None:
    """Returns the deployment, where an endpoint is now being removed."""
    registered(stack, name)
    refuse_while_it_has_work(stack, name)
    stack.models.delete(name)
    stack.model_keys.delete(name)
    return begin_teardown(stack, name, "it was removed")


def deactivate(stack: Stack, name: str, reason: str) -> Deployment | None:
    stack.models.deactivate(name, reason)
    return begin_teardown(stack, name, "it was deactivated")


def begin_teardown(stack: Stack, name: str, reason: str) -> Deployment | None:
    """None where the model has no endpoint. Were this never reached, the sweeper would see to it."""
    deployment = stack.state.get(Deployment.at(name))
    if deployment is None or deployment.state == "down":
        return None
    return steer(stack, name, lambda latest: latest.tear_down(reason, stack.now()))


def listing(stack: Stack) -> list[Json]:
    """An endpoint is listed for as long as it exists, even if its model is gone or no longer managed."""
    deployments = {each.model: each for each in all_deployments(stack)}
    entries, rows = {entry.name: entry for entry in stack.models.entries()}, []
    for name in sorted({*entries, *(name for name, each in deployments.items() if each.state != "down")}):
        entry, deployment = entries.get(name), deployments.get(name, Deployment(name))
        has_endpoint = deployment.state != "down" or bool(entry and entry.model.deploy)
        view = deployment_json(stack, deployment) if has_endpoint else None
        state = "deactivated" if entry and entry.deactivated else view["state"] if view else "active"
        settings = entry.model.model_dump(mode="json") if entry else {"name": name}
        rows.append(settings | {"state": state, "deactivated": entry and entry.deactivated, "deployment": view})
    return rows


def deployment_json(stack: Stack, deployment: Deployment) -> Json:
    failure = deployment.failure
    return {
        "model": deployment.model,
        "state": "failed" if failure and deployment.state == "down" else deployment.state,
        "endpoint": endpoint_of(stack, deployment.model),
        "generation": deployment.generation,
        "stages": [asdict(stage) | {"seconds": seconds_of(stage, stack.now())} for stage in deployment.stages],
        "cause": failure and failure.cause,
        "snag": deployment.snag,
        "removed_because": deployment.removed_because,
        "idle_since": deployment.idle_since if deployment.state == "ready" else None,
    }


def seconds_of(stage: Stage, now: float) -> float:
    return round(max((stage.ended_at or now) - stage.began_at, 0), 1)


def print_listing(rows: list[Json]) -> None:
    if not rows:
        print('No models. Register some with "headrace models apply FILE".')
        return
    print_table(
        ("NAME", "STATE", "CONCURRENCY", "WHERE"),
        [(row["name"], row["state"], row.get("max_concurrency"), _place(row)) for row in rows],
    )
    for row in rows:
        if row["deactivated"]:
            print(f"\n{printable(row['name'])} is deactivated: {printable(row['deactivated'])}")
        if (view := row["deployment"]) and view["stages"]:
            print(f"\nThe last deployment of {printable(row['name'])}:")
            print_table(("STAGE", "BEGAN", "TOOK", "OUTCOME"), [_stage_row(stage, view) for stage in view["stages"]])


def _place(row: Json) -> str | None:
    if deploy := row.get("deploy"):
        return f"{deploy['source']} on {deploy['instance_type']}"
    return f"SageMaker endpoint {row['sagemaker_endpoint']}" if row.get("sagemaker_endpoint") else row.get("url")


def _stage_row(stage: Json, view: Json) -> tuple[str, str, str, str]:
    outcome = "done" if stage["ended_at"] else "under way"
    if stage["failed"]:
        outcome = f"failed: {view['cause']}" if view["cause"] else "failed"
    elif stage["name"] == "remove":
        outcome += f", as {view['removed_because']}"
        if view["snag"]:
            outcome += f". {view['snag']}"
    return stage["name"], local_time(stage["began_at"]), duration(stage["seconds"]), outcome
