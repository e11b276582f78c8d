"""The `runner` section. It is part of no fingerprint."""

from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from shardline.errors import UsageError, suggest
from shardline.spec.base import RUN, Section
from shardline.wording import Control, Message

# Each kind of runner, and the options without which it would fail late, or start something by itself.
_REQUIRED = {
    "local": (),
    "direct": (),
    "dataflow": ("project", "region", "temp_location"),
    "portable": ("job_endpoint",),
    "flink": ("flink_master",),
    "spark": ("spark_master_url",),
    "dask": (),
}


class Runner(Section):
    name: Annotated[str, RUN] = Field(
        "local", description="local, dataflow, portable, flink, spark or dask, or Beam's name for it."
    )
    options: Annotated[dict[str, bool | int | float | str | list[str] | dict[str, Any]], RUN] = Field(
        {}, repr=False, description="Beam pipeline options."
    )
    threads: Annotated[PositiveInt | None, RUN] = Field(
        None, description="Work items at once: locally on this machine, else in each process. Locally, by the cores."
    )
    watchdog: Annotated[PositiveFloat, RUN] = Field(
        1800, description="Seconds without a finished item until a run fails."
    )

    @property
    def kind(self) -> str:
        kind = self.name.lower().removesuffix("runner")
        return "direct" if kind == "fnapi" else kind

    @property
    def in_process(self) -> bool:
        return self.kind == "local" or (self.kind == "direct" and not self.options)

    def option(self, key: str) -> str | None:
        value = self.options.get(key)
        return None if value in (None, "", []) else str(value[-1] if isinstance(value, list) else value)

    def check(self, root: str) -> None:
        """Refuses what cannot work, before any work and without importing Beam."""
        if self.kind not in _REQUIRED:
            names = ["local", *(f"{kind.title()}Runner" for kind in _REQUIRED if kind != "local")]
            raise UsageError(f"There is no runner {self.name!r}. {suggest(self.name, names)}")
        if self.kind == "local" and self.options:
            raise UsageError(Message("Beam options need a runner. Give ", Control("runner"), " in the spec."))
        faults: list[str] = [
            Message(Control("beam_option", key)) for key in _REQUIRED[self.kind] if not self.option(key)
        ]
        if self.kind == "dataflow":
            if not (self.option("temp_location") or "gs://").startswith("gs://"):
                faults.append("a temp_location in a gs:// bucket")
            if "://" not in root:
                faults.append(
                    Message(
                        "a store in a bucket, which its workers can reach (", Control("root_value", "gs://..."), ")"
                    )
                )
        if faults:
            raise UsageError(Message(f"{self.name} needs ", Message.joined(", ", faults), "."))

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, raw: Any) -> Any:
        return {"name": raw} if isinstance(raw, str) else raw
