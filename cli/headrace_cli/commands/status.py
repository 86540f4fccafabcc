"""`headrace status`: one look at the models and at all that is unfinished."""

from typing import TYPE_CHECKING

from headrace_cli.terminal import AsJson, duration, print_json, print_table

if TYPE_CHECKING:
    from headrace.domain.reports import ModelStatus
    from headrace_client import Batch


def status(as_json: AsJson = False) -> None:
    """Show how the models and the unfinished batches are doing. An operator key sees every owner's."""
    from headrace_client import Headrace

    with Headrace() as client:
        models, batches = client.status(), list(client.batches.list(status="unfinished"))
    if as_json:
        print_json({"models": [it.model_dump() for it in models], "batches": [it.model_dump() for it in batches]})
        return
    if models:
        headings = "MODEL", "HEALTH", "REPLICAS UP", "IN FLIGHT", "BACKLOG", "TOKENS/S"
        print_table(headings, map(_model_row, models))
    else:
        print("No models.")
    if replicas := [row for model in models for row in _replica_rows(model)]:
        print()
        print_table(("MODEL", "REPLICA", "HEALTH", "IN FLIGHT", "TROUBLE"), replicas)
    print()
    if batches:
        print_table(("BATCH", "OWNER", "PRIORITY", "DONE", "LEFT", "WAITING FOR"), map(_batch_row, batches))
    else:
        print("No unfinished batches.")


def _model_row(model: "ModelStatus") -> tuple[object, ...]:
    up = sum(replica.health == "up" for replica in model.replicas)
    return (
        model.name,
        f"{model.health} ({model.stage})" if model.stage else model.health,
        f"{up}/{len(model.replicas)}",
        f"{model.calls_in_flight}/{model.limit}" if model.limit else model.calls_in_flight,
        f"{model.backlog:,}",
        f"{model.tokens_per_second:,.0f}",
    )


def _replica_rows(model: "ModelStatus") -> list[tuple[object, ...]]:
    """Only where they say more than the model's row."""
    return [
        (model.name, replica.address, replica.health, replica.calls_in_flight, replica.trouble)
        for replica in model.replicas
        if replica.address and (replica.trouble or len(model.replicas) > 1)
    ]


def _batch_row(batch: "Batch") -> tuple[object, ...]:
    counts, progress = batch.request_counts, batch.progress
    done = f"{counts.completed + counts.failed:,}/{counts.total:,}" if counts.total else None
    left = duration(progress.seconds_left) if progress and progress.seconds_left is not None else None
    return batch.id, batch.owner, batch.priority, done, left, progress and progress.waiting_for
