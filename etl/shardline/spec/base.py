"""What all sections of a spec share."""

from enum import Enum, Flag, auto
from functools import cache
from typing import Annotated, Any, Self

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


class RunStep(Flag):
    """The steps that read a key of the spec. Each key names its own, and an edit redoes no others."""

    RUN = auto()  # when and where work is done, which changes no result
    SYNC = auto()  # which drops are read
    PARSE = auto()  # a drop's fragments
    BUILD = auto()  # a partition's staged rows
    ADMIT = auto()  # whether those may be published
    PLAN = auto()  # which partitions a release holds, and when its transform is refitted
    FIT = auto()  # the transform's recipe
    SERVE = auto()  # what a served expression gets from a request
    CONVERT = auto()  # the shards of given staged rows and ids


RUN, SYNC, PARSE, BUILD, ADMIT, PLAN, FIT, SERVE, CONVERT = RunStep

STEP_VERSIONS = {PARSE: 1, BUILD: 1}
"""Raise one with a fix that changes the step's results, so that the next run redoes the stored ones."""


class Effect(Enum):
    """Marks a key whose edit leaves the meaning of a value alone, so that a trained model need not mind it."""

    ROWS = "it only chooses rows"
    IDS = "it only numbers tokens"
    PLACE = "it only says where rows are, and when they are whole"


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
                    raise fault(str(key), f"unknown key. {suggest(str(key), keys, len(keys))}")
        return raw

    def settings(self, *names: str) -> dict[str, Any]:
        """The named keys that differ from their defaults, so that a new key changes no fingerprint."""
        return self.model_dump(mode="json", include=set(names) or None, exclude_defaults=True)

    @classmethod
    @cache
    def keys_of(cls, steps: RunStep) -> frozenset[str]:
        """The keys that any of the steps reads. A plug-in's keys name no step, and count as parsing options."""
        return frozenset(
            name
            for name, field in cls.model_fields.items()
            if steps & next((mark for mark in field.metadata if isinstance(mark, RunStep)), PARSE)
        )

    @classmethod
    def keys_with(cls, effect: Effect) -> set[str]:
        return {name for name, field in cls.model_fields.items() if effect in field.metadata}

    def settings_of(self, steps: RunStep) -> dict[str, Any]:
        return self.settings(*self.keys_of(steps)) if self.keys_of(steps) else {}

    def only(self, steps: RunStep) -> Self:
        """A copy in which, at any depth, every key that the steps do not read has its default."""
        keys, update = self.keys_of(steps), dict[str, Any]()
        for name, value in self:
            if name not in keys:
                if name in self.model_fields_set and not (field := type(self).model_fields[name]).is_required():
                    update[name] = field.get_default(call_default_factory=True)
            elif isinstance(value, Section):
                update[name] = value.only(steps)
            elif isinstance(value, dict):
                update[name] = {key: one.only(steps) if isinstance(one, Section) else one for key, one in value.items()}
        return self.model_copy(update=update) if update else self
