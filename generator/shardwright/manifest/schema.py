"""The manifest's JSON Schema. It serves editors, so it has the short forms; the loader remains the judge."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from shardwright.manifest import names
from shardwright.manifest.document import Document
from shardwright.manifest.kinds import KINDS
from shardwright.manifest.loader import ANCHOR_PREFIX
from shardwright.manifest.spellings import PRODUCT


class _WithShortForms(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def tuple_schema(self, schema: Any) -> JsonSchemaValue:
        """A list of whole numbers may be written as `2x4`."""
        long = super().tuple_schema(schema)
        is_sizes = _item_of(long).get("type") == "integer" and "enum" not in _item_of(long)
        return {**long, "type": ["array", "string"], "pattern": f"^{PRODUCT.pattern}$"} if is_sizes else long

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        """One item may stand for a list, and a pair for four sides."""
        long = super().function_before_schema(schema)
        forms = list(long.get("anyOf", [long]))
        if any("$ref" in form for form in forms):  # a record's short form is its first field, or `true`
            forms.append({"type": ["boolean", "integer"]})
        for form in tuple(forms):
            if item := _item_of(form):
                forms.append(item)
            if len(form.get("prefixItems", ())) == 4:
                forms.append({"type": "array", "items": item, "minItems": 2, "maxItems": 2})
        return {"anyOf": forms}

    def function_after_schema(self, schema: Any) -> JsonSchemaValue:
        if schema["function"]["function"] in (names.layer_name, names.key_prefix):
            return {"type": ["string", "integer"]}
        return super().function_after_schema(schema)


def _item_of(array: JsonSchemaValue) -> JsonSchemaValue:
    item: JsonSchemaValue = array.get("items") or array.get("prefixItems", [{}])[0]
    return item


def _allow_blocks(schema: JsonSchemaValue) -> None:
    """A block is a graph without a `kind`, and a layer of any other kind than ours is a graph that has its block's."""
    definitions = schema["$defs"]
    graph = definitions["GraphSpec"]
    own_kind = {"type": "string", "not": {"enum": list(KINDS)}}
    definitions["Block"] = {**graph, "title": "Block", "required": ["forward"]}
    use = {**graph["properties"], "kind": own_kind}
    definitions["BlockUse"] = {**graph, "title": "BlockUse", "properties": use, "required": ["kind"]}
    schema["properties"]["blocks"]["additionalProperties"] = {"$ref": "#/$defs/Block"}
    nesting = (graph, definitions["SequentialSpec"])
    for layers in (schema["properties"]["modules"], *(its["properties"]["layers"] for its in nesting)):
        layers["additionalProperties"]["oneOf"].append({"$ref": "#/$defs/BlockUse"})


def schema_text() -> str:
    schema = Document.model_json_schema(schema_generator=_WithShortForms)
    identifier = {"pattern": f"^{names.IDENTIFIER}$"}
    schema["properties"]["name"].update(identifier)
    for section in ("meshes", "modules"):
        schema["properties"][section].update(propertyNames=identifier, minProperties=1)
    _allow_blocks(schema)
    schema.update(title="Shardwright manifest", patternProperties={f"^{ANCHOR_PREFIX}": {}})
    return json.dumps({"$schema": _WithShortForms.schema_dialect, **schema}, indent=2)
