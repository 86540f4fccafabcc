"""A digest of what can change a model's answers, by which clients know whether a kept answer still holds."""

import hashlib
import json

from headrace.aws.stack import Stack
from headrace.domain.models import Model
from headrace.domain.weights import Weights


def fingerprint_of(stack: Stack, model: Model) -> str:
    """Changing how this is made would have every client pay for its answers again."""
    facts: dict[str, object] = {
        "served_name": model.upstream_name,
        "defaults": model.defaults,
        "overrides": model.overrides,
        "default_max_tokens": model.default_max_tokens,
    }
    if model.deploy:
        weights = stack.registry.get(Weights.at(model.deploy.source))
        facts["revision"] = weights.revision if weights else model.deploy.source
        facts["quantization"] = model.deploy.quantization
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:32]
