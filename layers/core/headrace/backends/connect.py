"""The back end for one of a model's replicas."""

from collections.abc import Mapping

import aiohttp

from headrace.backends.http import HttpBackend
from headrace.backends.protocol import Backend
from headrace.backends.sagemaker import SageMakerBackend
from headrace.domain.models import Model


def connect(
    session: aiohttp.ClientSession, model: Model, *, secret_headers: Mapping[str, str], sagemaker_endpoint: str | None
) -> Backend:
    if model.url:
        return HttpBackend(session, model, secret_headers)
    name = sagemaker_endpoint or model.sagemaker_endpoint
    if name is None:
        raise ValueError(f'the managed model "{model.name}" needs the name of its SageMaker endpoint')
    return SageMakerBackend(session, name, model.inference_component)
