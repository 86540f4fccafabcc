"""The models that a key may use."""

from difflib import get_close_matches

from pydantic import BaseModel

from headrace.domain.faults import quoted
from headrace.domain.prices import Price
from headrace_client.connection import Connection
from headrace_client.errors import UsageError
from headrace_client.replies import decode_as, decode_json


class Model(BaseModel):
    id: str
    endpoints: list[str]
    fingerprint: str | None = None  # changes when its answers may; None from a stack of release 0.1
    price: Price | None = None


class Models:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def list(self) -> list[Model]:
        return [decode_as(Model, each) for each in decode_json(self._connection.get("/models"), "data")["data"]]

    def retrieve(self, name: str) -> Model:
        models = {model.id: model for model in self.list()}
        if name in models:
            return models[name]
        nearest = ", ".join(map(quoted, get_close_matches(name, models, n=5, cutoff=0)))
        fix = f"Use one that is, such as {nearest}." if models else 'Add it with "headrace models apply".'
        raise UsageError(f"model {quoted(name)} is not registered. {fix}")
