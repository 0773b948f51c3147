"""Jinja, set up so that a template can neither miss a value nor print one unfiltered by mistake."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from shardwright.emit.literal import comment_lines, docstring, literal
from shardwright.emit.tables import table_row


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("shardwright_templates", ""),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters.update(literal=literal, comment_lines=comment_lines, docstring=docstring, table_row=table_row)
    return environment


def template(name: str) -> Template:
    return _environment().get_template(name)
