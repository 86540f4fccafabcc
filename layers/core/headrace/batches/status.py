"""How each model is doing."""

from dataclasses import asdict

from headrace.aws.deployments import deployment_of, endpoint_of
from headrace.aws.read_ahead import read_ahead
from headrace.aws.reads import backlogs_of, lanes_of
from headrace.aws.stack import Stack
from headrace.aws.steering import paused_models
from headrace.batches.progress import work_of
from headrace.domain.lanes import Lane
from headrace.domain.models import Model
from headrace.domain.records import UnreadableRecord
from headrace.domain.registrations import ModelEntry
from headrace.domain.reports import DeploymentStage, LastProfile, ModelHealth, ModelStatus, ReplicaStatus, StackStatus
from headrace.owners.access import Caller, models_for

MODELS_AT_ONCE = 16
UP_FOR = 900  # an idle model is not checked, so after this long nothing is known of it


def status_for(stack: Stack, caller: Caller) -> StackStatus:
    models = statuses(stack, models_for(stack, caller.key.owner))
    if not caller.is_operator:
        for replica in (replica for model in models for replica in model.replicas):
            replica.address = replica.trouble = None
    return StackStatus(models=models)


def statuses(stack: Stack, entries: list[ModelEntry]) -> list[ModelStatus]:
    paused, profiles = paused_models(stack), stack.models.profiles()

    def status(entry: ModelEntry) -> ModelStatus:
        try:
            found = _status(stack, entry.model)
        except UnreadableRecord:
            found = ModelStatus(name=entry.name)
        if entry.name in paused:
            found.health = "paused"
        if entry.name in profiles:
            found.profile = LastProfile(**asdict(profiles[entry.name]))
        return found

    return list(read_ahead(status, entries, MODELS_AT_ONCE))


def _status(stack: Stack, model: Model) -> ModelStatus:
    now, lanes = stack.now(), lanes_of(stack, model)
    work = work_of(stack, [backlog for backlog in backlogs_of(stack, model.name) if backlog.is_wanted(now)])
    replicas = [_replica(stack, replica, lanes) for replica in model.replicas]
    deployment = deployment_of(stack, model.name) if model.deploy else None
    if deployment and deployment.state != "ready":
        replicas, health = [], ("down" if deployment.failure else "asleep")
    else:
        health = _best([replica.health for replica in replicas])
    began = min((each.backlog.samples[0][0] for each in work if each.backlog.samples), default=0.0)
    limit = sum(replica.limit or 0 for replica in replicas)
    return ModelStatus(
        name=model.name,
        health=health,
        backlog=sum(each.backlog.lines - each.tally.lines for each in work),
        calls_in_flight=sum(replica.calls_in_flight for replica in replicas),
        limit=min(limit, model.cap) or None,
        tokens_per_second=round(sum(each.rates(began, now)[1] for each in work), 1),
        stage=deployment.stage if deployment else None,
        replicas=replicas,
        stages=[DeploymentStage(**asdict(stage)) for stage in deployment.stages] if deployment else [],
    )


def _replica(stack: Stack, replica: Model, lanes: list[Lane]) -> ReplicaStatus:
    """By the word of the workers at it, or else by what was last seen."""
    now = stack.now()
    live = [lane.server(replica.address) for lane in lanes if lane.is_held(now)]
    seen = [server.health for server in live or [lane.server(replica.address) for lane in lanes]]
    latest = max(seen, key=lambda health: (health.healthy_at, health.trouble is not None))
    return ReplicaStatus(
        address=_address(stack, replica),
        health="down" if latest.trouble else "up" if now - latest.healthy_at < UP_FOR else "unknown",
        calls_in_flight=sum(_calls(lane, replica.address, now) for lane in lanes),
        limit=sum(server.limit for server in live) or None,
        trouble=latest.trouble.message if latest.trouble else None,
    )


def _address(stack: Stack, replica: Model) -> str:
    if replica.urls:
        return replica.urls[0].partition("?")[0]  # a query string may hold a token
    return replica.sagemaker_endpoint or endpoint_of(stack, replica.name)


def _calls(lane: Lane, address: str, now: float) -> int:
    """With those of workers that have handed the lane on."""
    return sum(share.in_flight.get(address, 0) for share in lane.shares.values() if share.until > now)


def _best(healths: list[ModelHealth]) -> ModelHealth:
    return "up" if "up" in healths else "down" if "down" in healths else "unknown"
