"""Managed models' records, and the executions that act on them."""

from collections.abc import Callable

from headrace.aws.dynamodb import OnUnreadable, skip
from headrace.aws.stack import Stack
from headrace.domain.deployments import Deployment
from headrace.domain.models import Model
from headrace.domain.recipes import Recipe, endpoint_name, recipe_for
from headrace.domain.weights import Weights


def endpoint_of(stack: Stack, model_name: str) -> str:
    return endpoint_name(stack.settings.endpoint_prefix, model_name)


def recipe_of(stack: Stack, model: Model) -> Recipe | None:
    """None unless the model is managed and its weights are staged."""
    weights = stack.registry.get(Weights.at(model.deploy.source)) if model.deploy else None
    return recipe_for(model.deploy, model.upstream_name, weights) if model.deploy and weights else None


def deployment_of(stack: Stack, model_name: str) -> Deployment:
    return stack.state.get(Deployment.at(model_name)) or Deployment(model_name)


def all_deployments(stack: Stack, unreadable: OnUnreadable = skip) -> list[Deployment]:
    return stack.state.partition(Deployment, Deployment.PARTITION, unreadable)


def steer(stack: Stack, model_name: str, transition: Callable[[Deployment], object]) -> Deployment:
    """Apply a transition, and start the execution that it calls for. If that is lost, the sweeper starts it."""
    deployment = stack.state.upsert(Deployment(model_name), transition)
    if deployment.is_moving:
        stack.model_machine.start(execution_name(stack, deployment), {"model": model_name, "run": deployment.run})
    return deployment


def execution_name(stack: Stack, deployment: Deployment) -> str:
    return f"{endpoint_of(stack, deployment.model)}-{deployment.run}"
