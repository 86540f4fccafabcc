"""Prompts: sandboxed Jinja over a row. A cell is a value, and is never read as a template."""

from collections.abc import Iterator, Sequence
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from headrace_client.errors import UsageError
from headrace_client.tables.cells import as_text
from headrace_client.tables.columns import find_column

_JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined, finalize=as_text)
_JINJA.globals.clear()  # a column may be named range or namespace
_JINJA.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "default": as_text}


class Prompt:
    def __init__(self, text: str, option: str) -> None:
        self._option = option
        try:
            self._tree, self._template = _JINJA.parse(text), _JINJA.from_string(text)
        except TemplateSyntaxError as error:
            raise UsageError(
                f"{option}, line {error.lineno}: {str(error.message).rstrip('.')}. Write a column as {{{{ text }}}} or "
                '{{ row["Ticket text"] }}, and braces of your own between {% raw %} and {% endraw %}.'
            ) from error
        self._template.globals = {}  # an empty ChainMap would be copied for each row, at a third of the cost
        variables = meta.find_undeclared_variables(self._tree)
        self._variables = sorted(variables - {"row"})
        self._keys = list(_row_keys(self._tree)) if "row" in variables else []
        mentions = sum(name.name == "row" for name in self._tree.find_all(nodes.Name))
        self.takes_whole_row = "row" in variables and mentions > len(self._keys)
        self.wanted = [*self._variables, *self._keys]
        self._columns: dict[str, str] = {}  # the table's name for each variable
        self._key_columns: dict[str, str] = {}

    def bind(self, names: Sequence[str]) -> list[str]:
        """Match it to a table's columns, and return those that it uses."""
        self._columns = {name: find_column(name, names, exact_wins=False) for name in self._variables}
        self._key_columns = {key: find_column(key, names) for key in self._keys}
        return list(names) if self.takes_whole_row else [*self._columns.values(), *self._key_columns.values()]

    def render(self, row: dict[str, Any], number: int) -> str:
        context = {variable: row[column] for variable, column in self._columns.items()}
        context["row"] = _Row(row, self._key_columns)
        try:
            return self._template.render(context)
        except Exception as error:  # a template can raise anything
            cause = str(error).rstrip(".") or type(error).__name__
            raise UsageError(f"{self._option} cannot be filled in for row {number:,}: {cause}. Mend it.") from error

    def layout(self) -> Iterator[int | set[str]]:
        """In order, the length of each stretch of fixed text, and the columns of each thing between."""
        for statement in self._tree.body:
            for node in statement.nodes if isinstance(statement, nodes.Output) else [statement]:
                if isinstance(node, nodes.TemplateData):
                    yield len(node.data)
                else:
                    names = (name.name for name in nodes.Output([node]).find_all(nodes.Name))
                    keys = _row_keys(nodes.Output([node]))
                    yield {self._columns.get(name, name) for name in names} - {"row"} | {
                        self._key_columns.get(key, key) for key in keys
                    }


class _Row(dict[str, Any]):
    def __init__(self, cells: dict[str, Any], spellings: dict[str, str]) -> None:
        super().__init__(cells)
        self._spellings = spellings

    def __missing__(self, key: str) -> Any:
        return self[self._spellings[key]]


def _row_keys(tree: nodes.Node) -> Iterator[str]:
    """The names in row["name"] and row.name."""
    for node in tree.find_all((nodes.Getitem, nodes.Getattr)):
        match node:
            case nodes.Getitem(node=nodes.Name(name="row"), arg=nodes.Const(value=str(key))):
                yield key
            case nodes.Getattr(node=nodes.Name(name="row"), attr=key) if not hasattr(dict, key):
                yield key
