import pytest

from tests.support.local import Local
from tests.support.model_server import ModelServer


@pytest.fixture(scope="session")
def sagemaker():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="session")
def stack(tmp_path_factory, sagemaker):
    """One `headrace serve` for the files in SHARE_A_STACK. A test keeps to models and owners of its own."""
    env = {"AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME": sagemaker.origin}
    with Local(tmp_path_factory.mktemp("stack"), env=env) as local:
        yield local
