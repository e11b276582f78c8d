"""The `runner` section. It is part of no fingerprint."""

from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from shardline.spec.base import Section

LOCAL = "local"


class Runner(Section):
    name: str = Field(LOCAL, description="`local`, or a Beam runner such as DataflowRunner.")
    options: dict[str, bool | str | list[str]] = Field({}, repr=False, description="Beam pipeline options.")
    threads: PositiveInt | None = Field(None, description="Items at once, locally. Default: one per core.")
    watchdog: PositiveFloat = Field(1800, description="Seconds without a finished item until a run fails.")

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, raw: Any) -> Any:
        return {"name": raw} if isinstance(raw, str) else raw
