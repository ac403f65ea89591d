"""Generates the JSON Schema of each config format from the pydantic models that read it."""

from typing import Any, Literal

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from regraft.engine.plan import PrefixedName
from regraft.targets.config.json_form import InlineCases, JsonForm
from regraft.targets.config.meanings import meaning
from regraft.targets.config.tables import DEFAULT_POLICY, POLICIES, TomlForm


def schema_of(form: Literal["toml", "json"]) -> dict[str, Any]:
    if form == "toml":
        schema = TomlForm.model_json_schema(schema_generator=_ForToml)
        # `with_policy` accepts a name in place of the table, and a table without a name.
        schema["properties"]["policy"]["anyOf"].extend(
            [{"enum": list(POLICIES)}, TypeAdapter(PrefixedName).json_schema()]
        )
        schema["$defs"][POLICIES[DEFAULT_POLICY].__name__]["required"].remove("name")
    else:
        schema = JsonForm.model_json_schema(schema_generator=_Described)
        inline = InlineCases.model_json_schema(schema_generator=_Described)
        schema["$defs"] |= inline["$defs"]
        schema["properties"]["cases"]["anyOf"] = [{"type": "string"}, inline["properties"]["cases"]]
    title = "regraft.toml" if form == "toml" else "evolution.json"
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema, "title": title}


class _Described(GenerateJsonSchema):
    """Adds each key's description, and removes what would only confuse an editor."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        table, model = super().model_schema(schema), schema["cls"]
        table.pop("description", None)  # a docstring is for those who read the source
        for name, field in model.model_fields.items():
            if (key := table["properties"].get(field.alias or name)) is None:
                continue  # the field exists only in stored data
            key["description"] = meaning(model, name)
            if isinstance(key.get("default"), dict | None):
                key.pop("default", None)  # a table's own keys show their defaults
            if "const" in key:  # it selects a union's member, so it cannot be left out
                table["required"] = sorted({field.alias or name, *table.get("required", ())})
        return table

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        # `discriminator` is OpenAPI's word, which strict validators refuse.
        return {"anyOf": super().tagged_union_schema(schema)["oneOf"]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _ForToml(_Described):
    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        """Leaves out null, which TOML does not have."""
        return self.generate_inner(schema["schema"])
