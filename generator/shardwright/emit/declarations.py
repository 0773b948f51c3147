"""Names the long declarations of inner classes beside the table, once for all the classes that have them."""

from dataclasses import replace

from shardwright.emit.literal import INDENT, LINE_LENGTH, literal
from shardwright.emit.naming import Names, snake
from shardwright.emit.views import Assignment, ClassView, FileView
from shardwright.target.expressions import Name


def with_named_declarations(view: FileView, names: Names) -> FileView:
    """A constructor then sets them, since a class's body runs before the end of the file does."""
    if not view.rows:
        return view
    named: dict[str, Assignment] = {}

    def shortened(layer: ClassView) -> ClassView:
        long = [its for its in layer.declarations if layer.attributes and _is_long(its)]
        own = []
        for its in long:
            if (text := literal(its.expression)) not in named:
                name = names.take(f"{snake(layer.name.path).upper()}_{its.target.path}")
                named[text] = Assignment(name, its.expression)
            own.append(Assignment(Name(f"self.{its.target.path}"), named[text].target))
        short = tuple(its for its in layer.declarations if its not in long)
        return replace(layer, declarations=short, attributes=(*own, *layer.attributes))

    inner = tuple(tuple(map(shortened, group)) for group in view.inner)
    return replace(view, inner=inner, configs=(*named.values(), *view.configs))


def _is_long(declaration: Assignment) -> bool:
    return INDENT + len(f"{declaration.target.path} = {literal(declaration.expression)}") > LINE_LENGTH
