"""SageMaker's control plane on loopback: moto's, with the slow states and refusals that moto lacks.

Every call is held against botocore's service model, patterns and enums included, and against its caller's policy
in template.yaml. One that fails either is refused, and fails the test when the `with` block ends.
"""

import json
import re
import threading
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from typing import Any
from unittest import mock

import botocore.session
from botocore.model import Shape
from moto.core.exceptions import ServiceException
from moto.sagemaker.models import FakeEndpointConfig, SageMakerModelBackend

from headrace_cli.local.package import read_template
from headrace_cli.local.project import project_root
from tests.support.loopback import Handler, Service

ARN = "arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:"
RESIZE = "UpdateEndpointWeightsAndCapacities"
_KINDS = {"ModelName": "model", "EndpointConfigName": "endpoint-config", "EndpointName": "endpoint"}


class Refusal(Exception):
    def __init__(self, message: str, code: str = "ValidationException", status: int = 400) -> None:
        self.message, self.code, self.status = message, code, status


class SageMaker(Service):
    """`starts_as` and `deletes_slowly` apply to the calls after they are set. `settle` ends a slow state."""

    def __init__(self) -> None:
        super().__init__(_Handler)
        self.prefix = "hr-0a1b2c3d-"
        self.starts_as, self.failure_reason, self.deletes_slowly = "InService", "", False
        self.refusals: dict[str, Refusal] = {}  # by operation
        self.calls: list[tuple[str, dict[str, Any]]] = []
        self.statuses: dict[str, str] = {}
        self.quotas: dict[str, int] = {}  # by instance type; the others have no limit
        self.instances = self.desired = 1
        self.moto = SageMakerModelBackend("us-east-1", "123456789012")
        self._violations: list[str] = []
        self._lock = threading.Lock()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        assert self._violations == []

    @property
    def resources(self) -> list[str]:
        return [*self.moto.endpoints, *self.moto.endpoint_configs, *(m.model_name for m in self.moto.list_models())]

    def requests(self, operation: str) -> list[dict[str, Any]]:
        return [request for name, request in self.calls if name == operation]

    def settle(self, status: str = "InService", *, has_capacity: bool = True) -> None:
        with self._lock:
            self.instances = self.desired = self.desired if has_capacity else self.instances
            for name in list(self.moto.endpoints):
                if self.statuses[name] == "Deleting":
                    self.moto.delete_endpoint(name)
                else:
                    self.statuses[name] = status

    def answer(self, operation: str, request: dict[str, Any]) -> dict[str, Any]:
        with self._lock:
            self.calls.append((operation, request))
            shape = _service().operation_model(operation).input_shape
            if faults := [*_misfits(shape, request, operation), *self._denials(operation, request)]:
                self._violations += faults
                raise Refusal(faults[0])
            if refusal := self.refusals.get(operation):
                raise refusal
            try:
                return self._do(operation, request) or {}
            except ServiceException as error:
                raise Refusal(str(error.message)) from error

    def _denials(self, operation: str, request: dict[str, Any]) -> Iterator[str]:
        for field in _KINDS.keys() & request.keys():
            arn = f"{ARN}{_KINDS[field]}/{request[field].lower()}"
            caller = "SweeperFunction" if operation == RESIZE else "DeployerFunction"
            if not allows(caller, f"sagemaker:{operation}", arn, self.prefix):
                yield f"{caller} may not {operation} on {arn}"

    def _check_quota(self, instances: int) -> None:
        variant = self.requests("CreateEndpointConfig")[-1]["ProductionVariants"][0]
        for each in (pool["InstanceType"] for pool in variant.get("InstancePools", [variant])):
            if instances > (quota := self.quotas.get(each, instances)):
                message = f"The account-level service limit '{each} for endpoint usage' is {quota} Instances"
                raise Refusal(message, "ResourceLimitExceeded")

    def _do(self, operation: str, request: dict[str, Any]) -> dict[str, Any] | None:
        moto = self.moto
        name = request.get("EndpointName") or request.get("EndpointConfigName") or request["ModelName"]
        taken = {
            "CreateModel": [model.model_name for model in moto.list_models()],
            "CreateEndpointConfig": moto.endpoint_configs,
            "CreateEndpoint": moto.endpoints,
        }
        if name in taken.get(operation, ()):
            raise Refusal(f'Cannot create already existing resource "{name}".')
        match operation:
            case "CreateModel":
                moto.create_model(name, request["ExecutionRoleArn"], request["PrimaryContainer"], None, None, None)
            case "CreateEndpointConfig":
                variants = [each | each.get("InstancePools", [{}])[0] for each in request["ProductionVariants"]]
                with mock.patch.object(FakeEndpointConfig, "validate_instance_type"):  # its list is years old
                    moto.create_endpoint_config(name, variants, {}, {}, [], "")  # and it knows no pools
            case "UpdateEndpointWeightsAndCapacities":
                self._check_quota(desired := request["DesiredWeightsAndCapacities"][0]["DesiredInstanceCount"])
                self.statuses[name], self.desired = "Updating", desired
            case "CreateEndpoint":
                self._check_quota(1)
                self.instances = self.desired = 1
                moto.create_endpoint(name, request["EndpointConfigName"], [])
                self.statuses[name] = self.starts_as
            case "DescribeEndpoint":
                moto.describe_endpoint(name)
                return {
                    "EndpointStatus": self.statuses[name],
                    "FailureReason": self.failure_reason,
                    "ProductionVariants": [{"VariantName": "main", "CurrentInstanceCount": self.instances}],
                }
            case "DeleteEndpoint" if name in moto.endpoints and self.statuses[name] in ("Creating", "Updating"):
                raise Refusal(f'Cannot update in-progress endpoint "{name}".')
            case "DeleteEndpoint" if name in moto.endpoints and self.deletes_slowly:
                self.statuses[name] = "Deleting"
            case _:
                getattr(moto, botocore.xform_name(operation))(name)
        return None


class _Handler(Handler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            status, reply = 200, self.server.service.answer(self.headers["X-Amz-Target"].split(".")[1], request)
        except Refusal as refusal:
            status, reply = refusal.status, {"__type": refusal.code, "message": refusal.message}
        self.reply(status, json.dumps(reply).encode())


@cache
def template() -> dict[str, Any]:
    return read_template(project_root() / "template.yaml")


def statements_of(resource: str) -> list[dict[str, Any]]:
    properties = template()["Resources"][resource]["Properties"]
    documents = properties.get("Policies") or [properties["PolicyDocument"]]
    return [each for document in documents for each in document.get("Statement", [])]


def allows(resource: str, action: str, arn: str, prefix: str) -> bool:
    return any(
        fnmatchcase(arn, pattern["Fn::Sub"].replace("${EndpointPrefix.Value}", prefix))
        for statement in statements_of(resource)
        if action in as_list(statement["Action"])
        for pattern in as_list(statement["Resource"])
    )


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


@cache
def _service() -> Any:
    return botocore.session.get_session().get_service_model("sagemaker")


def _misfits(shape: Shape, value: Any, place: str) -> Iterator[str]:
    """botocore itself checks only names, types and lower bounds before it sends."""
    rules = shape.metadata
    if shape.type_name == "boolean":
        return
    size = value if isinstance(value, int | float) else len(value)
    if shape.type_name != "structure" and not rules.get("min", size) <= size <= rules.get("max", size):
        yield f"{place} is out of bounds"
    if value not in rules.get("enum", [value]) or ("pattern" in rules and not re.fullmatch(rules["pattern"], value)):
        yield f"{place} cannot be {value!r}"
    if shape.type_name == "structure":
        yield from (f"{place} lacks {name}" for name in shape.required_members if name not in value)
        for name, member in value.items():
            yield from _misfits(shape.members[name], member, f"{place}.{name}")
    elif shape.type_name == "list":
        for member in value:
            yield from _misfits(shape.member, member, place)
    elif shape.type_name == "map":
        for key, member in value.items():
            yield from _misfits(shape.key, key, place)
            yield from _misfits(shape.value, member, f"{place}.{key}")
