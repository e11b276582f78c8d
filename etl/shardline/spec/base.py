"""What all sections of a spec share."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator
from pydantic_core import PydanticCustomError

from shardline.errors import suggest

SpecKeys = dict[str, Any]
"""A spec, or a part of one, as plain data: what its YAML holds."""


def fault(key: str | tuple[str | int, ...], message: str) -> PydanticCustomError:
    """An error at `key`, below the section that raises it."""
    below = (key,) if isinstance(key, str) else key
    return PydanticCustomError("spec", "{message}", {"message": message, "below": below})


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Texts = Annotated[
    list[str], BeforeValidator(_listed, json_schema_input_type=list[str | float | bool | None] | str | float)
]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        use_attribute_docstrings=False,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, raw: Any) -> Any:
        if isinstance(raw, dict) and cls.model_config["extra"] == "forbid":
            keys = [field.alias or name for name, field in cls.model_fields.items()]
            for key in raw:
                if key not in keys:
                    raise fault(str(key), f"unknown key. {suggest(str(key), keys)}")
        return raw

    def settings(self, *names: str) -> dict[str, Any]:
        """The named keys that differ from their defaults, so that a new key changes no fingerprint."""
        return self.model_dump(mode="json", include=set(names) or None, exclude_defaults=True)
