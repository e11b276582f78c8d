"""The JSON Schemas of spec and manifest. `python -m shardline.spec.schemas FOLDER` writes both."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from shardline.formats.manifest import Manifest
from shardline.spec.dataset import Spec
from shardline.spec.kinds import SECTIONS

SPEC_SCHEMA = "spec.schema.json"
MANIFEST_SCHEMA = "manifest.schema.json"


def spec_schema() -> str:
    """The spec's JSON Schema. It admits the loader's short forms too, so that an editor marks nothing that runs."""
    schema = Spec.model_json_schema()
    definitions = schema["$defs"]
    del definitions["SourceSection"]
    cases = []
    for kind, model in SECTIONS.items():
        section = model.model_json_schema()
        definitions.update(section.pop("$defs", {}))
        cases.append({"if": {"properties": {"kind": {"const": kind}}, "required": ["kind"]}, "then": section})
    kinds = {"anyOf": [{"enum": list(SECTIONS)}, {"type": "string", "description": "A plug-in's kind."}]}
    schema["properties"]["source"] = {
        "type": "object",
        "properties": {"kind": kinds},
        "required": ["kind"],
        "allOf": cases,
    }
    definitions["Lookup"]["properties"]["source"] = {"anyOf": [schema["properties"]["source"], {"const": "self"}]}
    column = definitions["Column"]
    column["properties"]["tokens"]["items"] = {"type": ["string", "number", "boolean"]}
    definitions["Column"] = {"anyOf": [column, column["properties"]["type"]]}
    definitions["Runner"] = {"anyOf": [definitions["Runner"], {"type": "string"}]}
    return _text(schema)


def manifest_schema() -> str:
    return _text(TypeAdapter(Manifest).json_schema())


def _text(schema: dict[str, Any]) -> str:
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema, indent=1) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1], SPEC_SCHEMA).write_text(spec_schema())
    Path(sys.argv[1], MANIFEST_SCHEMA).write_text(manifest_schema())
