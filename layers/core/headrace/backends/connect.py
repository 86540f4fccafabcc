"""The back end for one of a model's replicas."""

import aiohttp

from headrace.backends.http import HttpBackend
from headrace.backends.protocol import Backend
from headrace.backends.sagemaker import SageMakerBackend
from headrace.domain.models import Model


def connect(
    session: aiohttp.ClientSession, model: Model, *, api_key: str | None, sagemaker_endpoint: str | None
) -> Backend:
    if model.url:
        return HttpBackend(session, model.urls[0], api_key)
    name = sagemaker_endpoint or model.sagemaker_endpoint
    if name is None:
        raise ValueError(f'the managed model "{model.name}" needs the name of its SageMaker endpoint')
    return SageMakerBackend(session, name, model.inference_component)
