"""The registry as `headrace models list` shows it."""

from dataclasses import asdict
from typing import Any

from headrace.aws.deployments import all_deployments, endpoint_of
from headrace.aws.stack import Stack
from headrace.domain.deployments import Deployment, Stage
from headrace_cli.terminal import duration, local_time, print_table, printable

Json = dict[str, Any]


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
