"""Putting models into the registry, and taking them out."""

import json
from collections.abc import Mapping, Sequence

from headrace.aws.deployments import deployment_of, endpoint_of, steer
from headrace.aws.reads import work_for
from headrace.aws.stack import Stack
from headrace.domain.deployments import Deployment
from headrace.domain.errors import Conflict, Declined
from headrace.domain.faults import quoted
from headrace.domain.models import Model
from headrace.domain.records import UnreadableRecord
from headrace.domain.registrations import ModelEntry, UnknownModel
from headrace.domain.steering import ModelPause


class MissingSecret(Declined):
    def __init__(self, model: Model, variable: str) -> None:
        super().__init__(
            f"Model {quoted(model.name)} takes a key from {quoted(variable)}, which is not set to "
            "one line of plain text. Export it and apply again."
        )


class ModelHasWork(Conflict):
    def __init__(self, name: str, work: str) -> None:
        super().__init__(
            f"Model {quoted(name)} has work ({work}). "
            'Wait for it, or run "headrace batches cancel" with a key from "headrace keys create --operator".'
        )


def registered(stack: Stack, name: str) -> ModelEntry:
    entries = {entry.name: entry for entry in stack.models.entries()}
    if name not in entries:
        raise UnknownModel(name, list(entries))
    return entries[name]


def apply_models(stack: Stack, models: Sequence[Model], environment: Mapping[str, str]) -> None:
    """Add or update these models. A secret that `environment` lacks is found before anything changes."""
    keys = {model.name: _secret(model, model.api_key_env, environment) for model in models if model.api_key_env}
    headers = {
        model.name: {name: _secret(model, variable, environment) for name, variable in model.headers_env.items()}
        for model in models
    }
    for model in models:
        if model.name in keys:
            stack.model_keys.put(model.name, keys[model.name])
        if headers[model.name]:
            stack.model_keys.put(_headers_of(model.name), json.dumps(headers[model.name]))
        stack.models.put(model, stack.now())


def secret_headers(stack: Stack, model: Model) -> dict[str, str]:
    """What `api_key_env` and `headers_env` held when the model was applied."""
    headers: dict[str, str] = {}
    if model.headers_env:
        stored = json.loads(stack.model_keys.get(_headers_of(model.name)) or "{}")
        headers = {name: value for name, value in stored.items() if name in model.headers_env}
    if model.api_key_env and (key := (stack.model_keys.get(model.name) or "").strip()):
        headers["Authorization"] = f"Bearer {key}"
    return headers


def remove(stack: Stack, name: str) -> Deployment | None:
    """Even an entry that cannot be read. Returns the deployment, where an endpoint is now being removed."""
    registered(stack, name)
    refuse_while_it_has_work(stack, name)
    stack.models.delete(name)
    stack.state.delete(ModelPause.at(name))
    stack.model_keys.delete(name)
    stack.model_keys.delete(_headers_of(name))
    try:
        return begin_teardown(stack, name, "it was removed")
    except UnreadableRecord as error:
        raise Declined(
            f"Model {quoted(name)} is removed, but its endpoint may be left. {error} "
            f"Delete {endpoint_of(stack, name)} in SageMaker, if it is there."
        ) from error


def deactivate(stack: Stack, name: str, reason: str) -> Deployment | None:
    stack.models.deactivate(name, reason)
    return begin_teardown(stack, name, "it was deactivated")


def refuse_while_it_has_work(stack: Stack, name: str) -> None:
    if work := work_for(stack, name):
        raise ModelHasWork(name, work)


def begin_teardown(stack: Stack, name: str, reason: str) -> Deployment | None:
    """None where the model has no endpoint. Were this never reached, the sweeper would see to it."""
    if deployment_of(stack, name).state == "down":
        return None
    return steer(stack, name, lambda latest: latest.tear_down(reason, stack.now()))


def _headers_of(name: str) -> str:
    return f"{name}\nheaders"  # no model can have this name


def _secret(model: Model, variable: str, environment: Mapping[str, str]) -> str:
    value = environment.get(variable, "").strip()
    if not (value and value.isascii() and value.isprintable()):
        raise MissingSecret(model, variable)
    return value
