"""SageMaker's control plane. A model, an endpoint config and an endpoint share one name, and come and go together."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from botocore.exceptions import ClientError

from headrace.aws.clients import code_of
from headrace.domain.recipes import Recipe
from headrace.settings import Settings

if TYPE_CHECKING:
    from mypy_boto3_sagemaker import SageMakerClient

_THERE, _NOT_THERE, _BUSY = "already exist", "could not find", "in-progress"
# By default SageMaker gives up on a large model while it is still loading.
_DOWNLOAD_SECONDS, _START_SECONDS = 3600, 1800


class Refused(Exception):
    """SageMaker said no, and would again."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Status:
    name: str
    reason: str | None


@contextmanager
def _asking(what: str, *, fine: tuple[str, ...]) -> Iterator[None]:
    """SageMaker has one code for nearly every refusal, so only its words tell them apart."""
    try:
        yield
    except ClientError as error:
        code, said = code_of(error), " ".join(error.response.get("Error", {}).get("Message", "").split())
        if any(words in said.lower() for words in fine):
            return
        if "Throttl" in code or error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500:
            raise
        message = f"SageMaker refused to {what} ({code}): {said[:600].rstrip('.') or 'it gave no reason'}."
        if code == "ResourceLimitExceeded":
            message += " Raise that quota in Service Quotas, or choose another instance_type."
        raise Refused(message, code) from error


class Endpoints:
    """Every method is safe to repeat."""

    def __init__(self, client: "SageMakerClient", settings: Settings) -> None:
        self._client, self._settings = client, settings

    def create(self, name: str, recipe: Recipe) -> None:
        settings = self._settings
        weights = f"s3://{settings.data_bucket}/{recipe.weights}"
        container: Any = {
            "Image": settings.vllm_image,
            "Environment": recipe.environment,
            "ModelDataSource": {
                "S3DataSource": {"S3Uri": weights, "S3DataType": "S3Prefix", "CompressionType": "None"}
            },
        }
        variant: Any = {
            "VariantName": "main",
            "ModelName": name,
            "InstanceType": recipe.instance_type,
            "InitialInstanceCount": 1,
            "ModelDataDownloadTimeoutInSeconds": _DOWNLOAD_SECONDS,
            "ContainerStartupHealthCheckTimeoutInSeconds": _START_SECONDS,
        }
        if settings.inference_ami:
            variant["InferenceAmiVersion"] = settings.inference_ami
        with _asking("create the model", fine=(_THERE,)):
            self._client.create_model(
                ModelName=name, ExecutionRoleArn=settings.endpoint_role_arn, PrimaryContainer=container
            )
        with _asking("create the endpoint config", fine=(_THERE,)):
            self._client.create_endpoint_config(EndpointConfigName=name, ProductionVariants=[variant])
        # A repeat must not be taken for a second endpoint, for which there may be no quota.
        if self.status(name) is None:
            with _asking("create the endpoint", fine=(_THERE,)):
                self._client.create_endpoint(EndpointName=name, EndpointConfigName=name)

    def status(self, name: str) -> Status | None:
        with _asking("describe the endpoint", fine=(_NOT_THERE,)):
            described = self._client.describe_endpoint(EndpointName=name)
            return Status(described["EndpointStatus"], described.get("FailureReason"))
        return None

    def remove(self, name: str) -> bool:
        """Whether all three are gone. An endpoint that is still being created may have to finish that first."""
        if status := self.status(name):
            if status.name != "Deleting":
                with _asking("delete the endpoint", fine=(_NOT_THERE, _BUSY)):
                    self._client.delete_endpoint(EndpointName=name)
            if self.status(name):
                return False
        with _asking("delete the endpoint config", fine=(_NOT_THERE,)):
            self._client.delete_endpoint_config(EndpointConfigName=name)
        with _asking("delete the model", fine=(_NOT_THERE,)):
            self._client.delete_model(ModelName=name)
        return True
