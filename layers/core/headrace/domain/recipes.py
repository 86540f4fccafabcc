"""What a managed model's endpoint is made from."""

from dataclasses import dataclass

from headrace.domain.models import Deploy, slug
from headrace.domain.weights import Weights

_ONE_TWO_FOUR_EIGHT = {"12xlarge": 2, "24xlarge": 4, "48xlarge": 8}
_ONE_FOUR_EIGHT = {"12xlarge": 4, "24xlarge": 4, "48xlarge": 8}
# A larger size need not have more GPUs: a 16xlarge of the G families has one.
_GPUS = {
    **dict.fromkeys(("g4dn", "g5", "g6", "g6e"), _ONE_FOUR_EIGHT),
    **dict.fromkeys(("g7", "g7e"), _ONE_TWO_FOUR_EIGHT),
    **{family: {"24xlarge": 8} for family in ("p4d", "p4de")},
    **{family: {"48xlarge": 8} for family in ("p5", "p5e", "p5en", "p6-b200", "p6-b300")},
    "p6e-gb200": {"36xlarge": 4},
}


@dataclass(frozen=True)
class Recipe:
    """An endpoint whose recipe is not its model's present one is replaced."""

    weights: str  # a prefix in the data bucket
    instance_type: str
    environment: dict[str, str]


def recipe_for(deploy: Deploy, served_name: str, weights: Weights) -> Recipe:
    """AWS's image turns each SM_VLLM_A_B into vLLM's --a-b."""
    environment = {
        "SM_VLLM_MODEL": "/opt/ml/model",
        "SM_VLLM_SERVED_MODEL_NAME": served_name,  # or it answers only to the path
        "SM_VLLM_TENSOR_PARALLEL_SIZE": str(gpus_of(deploy.instance_type)),
    }
    if deploy.quantization:
        environment["SM_VLLM_QUANTIZATION"] = deploy.quantization
    return Recipe(weights.prefix, deploy.instance_type, environment | deploy.environment)


def gpus_of(instance_type: str) -> int:
    family, _, size = instance_type.removeprefix("ml.").partition(".")
    return _GPUS.get(family, {}).get(size, 1)


def endpoint_name(prefix: str, model_name: str) -> str:
    """Of the SageMaker model and endpoint config too. In lower case, which is how IAM sees SageMaker's ARNs."""
    return prefix + slug(model_name, 63 - len(prefix)).lower()
