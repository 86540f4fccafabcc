"""Reading a models file."""

from pathlib import Path

import yaml
from pydantic import ValidationError

from headrace.domain.faults import quoted
from headrace.domain.models import Model
from headrace_cli.problems import Problem


def read_models(path: Path) -> list[Model]:
    try:
        document = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise Problem(f"Cannot read {path}: {error.strerror}.", 2) from error
    except yaml.YAMLError as error:
        raise Problem(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(document, dict) or not isinstance(document.get("models"), list):
        raise Problem(f'{path} must hold "models:" and under it a list, such as "- {{name: chat, url: …}}".')
    models: dict[str, Model] = {}
    for number, entry in enumerate(document["models"], 1):
        try:
            model = Model.model_validate(entry)
        except ValidationError as error:
            raise Problem(f"{path}, model {number}: {_first_fault(error)}.") from error
        if model.name in models:
            raise Problem(f"{path}, model {number}: {quoted(model.name)} is named twice. Remove or rename one.")
        models[model.name] = model
    return list(models.values())


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    place = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return f"{quoted(place)} is not a setting; see docs/models.md for those there are"
    return f"{place}{': ' if place else ''}{fault['msg'].removeprefix('Value error, ')}"
