"""What ingest has done, as immutable records.

Each is written to the store as JSON and then to the catalog as a row, so the store alone can restore the
catalog. They are part of the store's format: fields may be added, with a default, and never changed.
"""

import math
import uuid
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, cast, get_args

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, computed_field, model_validator

from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.formats.manifest import Rows
from shardline.formats.names import engine_part, file_of, history_parts
from shardline.formats.values import PathValues, agree, path_values
from shardline.results import Anomaly, AnomalyKind
from shardline.wording import Control, Message

Batch = tuple[str, int]
"""An Arrow file of the store, and the index of a record batch in it."""

BLOCKING = r"^blocked: .* \(expect_"
"""Matches the reason of the quarantined rows for which their partition was blocked."""
INGESTING = ("run", "ingest", "extract", "validate", "forget", "erase")
PUBLISHING = ("run", "publish", "fit", "convert", "commit", "erase")
"""The commands of the runs that do each."""


def new_id() -> str:
    return uuid.uuid4().hex[:24]


def timestamp() -> str:
    """Now, as text that sorts by time."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


Worded = Annotated[
    Message,
    PlainValidator(lambda raw: raw if isinstance(raw, Message) else Message.loads(raw)),
    PlainSerializer(Message.dumps),
]
ANOMALY_KINDS = get_args(AnomalyKind)
# "unknown" is that of a staging which has stored only the words for why it is blocked.
LimitKind = Literal[
    "unreadable", "empty", "conflict", "unmatched", "quarantined", "suite", "shrink", "overwritten", "replaced",
    "rollback", "refused", "precision", "unknown",
]  # fmt: skip


def subject_of(*subject: object) -> int:
    """It outlives the rows, so it is too short to tell a value by."""
    return int(digest(*subject)[:4], 16) + 1


class Finding(Record):
    """What a guard of the gate found. One that was `accepted` is an approval, for these rows of this partition."""

    kind: LimitKind | AnomalyKind
    text: Worded  # what was seen
    remedy: Worded = Message()  # the ways out
    partition: str | None = None  # a finding on a drop or on a whole release has none
    column: str | None = None
    numbers: dict[str, float] = {}  # mostly what was "seen", and the "usual" figure or the "limit"
    subject: int = 0  # tells findings of one kind and column apart: a hash of the class, or of the files
    drops: list[str] = []  # for a rollback, the hashes of the drops that brought the rows which it undid
    severe: bool = False
    blocks: bool = True
    accepted: bool = False

    @classmethod
    def of(cls, kind: LimitKind | AnomalyKind, text: str, *remedy: str | Control, **numbers: float) -> Self:
        finite = {name: float(number) for name, number in numbers.items() if math.isfinite(number)}
        return cls(kind=kind, text=Message(text), remedy=Message(*remedy), numbers=finite)

    def about(self, *subject: object, severe: bool = False) -> Self:
        return self.model_copy(update={"subject": subject_of(*subject) if subject else 0, "severe": severe})

    @property
    def is_anomaly(self) -> bool:
        return self.kind in ANOMALY_KINDS

    @property
    def message(self) -> Message:
        return Message(self.text, " ", self.remedy) if self.remedy else self.text


def findings_from(partition: str, reason: str | None, anomalies: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The findings of a staging that was stored with a `reason` and `anomalies` in their place."""
    if reason and not anomalies:
        return [{"kind": "unknown", "partition": partition, "text": reason}]
    return [
        {key: anomaly[key] for key in ("kind", "partition", "column", "accepted")}
        | {
            "text": anomaly["message"].removeprefix(f"{partition}: "),
            "blocks": bool(reason) and not anomaly["accepted"],
        }
        for anomaly in anomalies
    ]


class Run(Record):
    id: str = Field(default_factory=new_id)
    command: str
    spec: str
    status: Literal["running", "done", "blocked", "failed"] = "running"
    started_at: str = Field(default_factory=timestamp)
    ended_at: str | None = None
    error: str | None = None
    error_parts: Worded | None = None  # the same, with its controls
    dag_id: str | None = None
    dag_run_id: str | None = None
    blocked: tuple[str, ...] | None = None  # the partitions that it blocked
    outcome: str | None = None  # why it made no release, where one was asked for


class SpecDocument(Record):
    """The spec and suite that a run used, without any password."""

    spec: dict[str, Any] = {}
    suite: dict[str, Any] | None = None

    @property
    def id(self) -> str:
        return digest(self.model_dump())


class Fragment(Record):
    """One drop's rows of one partition: which record batches of the drop's fragment file hold them."""

    rows: int
    batches: list[int]
    pieces: dict[int, list[int]] = {}  # in place of `batches`, where each piece of the drop has a file of its own


class Span(Record):
    """What a fragment of a lookup holds. Times are microseconds since the epoch, and 0 where the lookup has none."""

    first: int
    last: int
    checksum: int  # the sum of its rows' hashes, so neither their order nor their file matters
    bytes: int
    zoneless: bool = False  # whether any time of day was given without a zone
    midnights: bool = False  # whether all its times are typed midnights, as in pandas' daily totals


HISTORY = "@history"
"""The origin of a lookup's earlier rows."""


def drop_label(lookup: str | None, name: str, *, queried: bool) -> str:
    """What people call a drop. A file has one name whichever tables read it, but each warehouse has its own `all`."""
    return f"{lookup}:{name}" if lookup and queried else name


class Erased(Record):
    """What the stored copy of a drop lacks. The drop's `rows`, and those of its fragments, still count these."""

    copy_sha256: str
    rows: dict[str, int]  # by partition, and under "" those of none
    gaps: list[int] = []  # their numbers, where the copy's format has no empty rows to keep their places
    judged: list[str] = []  # the source's names of the columns that the whole file was found to have

    @property
    def total(self) -> int:
        return sum(self.rows.values())


class Drop(Record):
    """One version of a source file, or one reading of a warehouse window: an entry of the ledger."""

    id: str = Field(default_factory=new_id)
    name: str
    # The rows of a renamed drop count under another name, and those of a replaced one under another origin.
    # A removed one has gone from a source that is mirrored. An erased one was taken out whole by `erase`.
    state: Literal["active", "forgotten", "renamed", "replaced", "removed", "erased"] = "active"
    origin: str  # drops of another origin than the spec's source do not count
    sha256: str
    content: str | None = None  # a hash that packing does not change. Entries that lack it go by `sha256`
    bytes: int
    stamp: str  # changes whenever the bytes may have. It is empty once the file has gone
    query: str | None = None
    partition: str | None = None  # where the source knows it without reading a row
    settings: str
    rows: int
    unparsed: int  # rows with a cell that did not parse, or no usable time
    unassigned: int
    example: str | None = None  # where the first unparsed row is, and why
    fragment_file: str
    fragments: dict[str, Fragment]
    images: str | None = None  # the id of its image index
    lookup: str | None = None  # the lookup that it was read for. All its quarantined rows count as `unassigned`
    spans: dict[str, Span] = {}  # for each fragment of a lookup's drop
    erased: Erased | None = None
    read_at: str
    recorded_at: str = Field(default_factory=timestamp)
    run: str

    @property
    def label(self) -> str:
        if self.is_history:
            return history_parts(self.name)[0]
        return drop_label(self.lookup, self.name, queried=self.query is not None)

    @property
    def is_history(self) -> bool:
        """Whether it holds the rows that a lookup had until `read_at`, and is no delivery."""
        return self.origin.endswith(HISTORY)

    @property
    def copy_sha256(self) -> str:
        return self.erased.copy_sha256 if self.erased else self.sha256

    @property
    def copy_path(self) -> str:
        return paths.copy(self.copy_sha256)

    @property
    def files(self) -> list[str]:
        """Those that may hold its rows. The folder of its pieces stands for all files in it."""
        cut = (path(self.fragment_file) for path in (paths.fragments, paths.pieces, paths.quarantine))
        return [self.copy_path, *cut]

    def erased_in(self, partition: str) -> int:
        return self.erased.rows.get(partition, 0) if self.erased else 0

    @property
    def identity(self) -> tuple[str, str | None]:
        """What it holds, however it is named or compressed."""
        return self.content or self.sha256, self.partition

    @property
    def place(self) -> PathValues:
        """What its name tells of its rows: the values of its `key=value` folders, and its number in an engine's job."""
        part = engine_part(self.name)
        return (*path_values(self.name), *([("/part", part[0])] if part else []))

    @property
    def is_earlier_version(self) -> bool:
        """Whether it is the kept version of a file that was overwritten."""
        return file_of(self.name) != self.name

    def is_copy_of(self, other: "Drop") -> bool:
        """Copies are one delivery. The same content in `day=1/` and `day=2/`, or in two parts of a job, is two."""
        return self.identity == other.identity and agree(self.place, other.place)

    def batches_of(self, partitions: Iterable[str]) -> list[Batch]:
        """Where the rows of some of its fragments lie, file by file."""
        fragments = [self.fragments[name] for name in partitions]
        whole = [(paths.fragments(self.fragment_file), index) for one in fragments for index in one.batches]
        pieces = sorted((piece, index) for one in fragments for piece in one.pieces for index in one.pieces[piece])
        return whole + [(paths.fragments(self.fragment_file, piece), index) for piece, index in pieces]

    def supersedes(self, other: "Drop") -> bool:
        """The time of reading decides, so that a slow run cannot put older rows over newer ones."""
        return (self.read_at, self.recorded_at) > (other.read_at, other.recorded_at)


class Part(Record):
    """One Parquet file of a staged partition: the rows whose hashes share a prefix."""

    fingerprint: str
    splits: dict[str, int]
    bytes: int  # of the values, uncompressed
    gap: int = 0  # the rows that `split.gap` filters. Only its profile has them


class Check(Record):
    """The outcome of one expectation."""

    expectation: str
    severity: str
    success: bool
    unexpected: int = 0
    detail: str = ""
    rule: str = ""  # in words, with its bounds, if it or any row failed
    raised: bool = False  # it could not be checked, which blocks the partition at any severity

    @property
    def blocks(self) -> bool:
        return self.severity == "critical" and not self.success

    @property
    def failure(self) -> str | None:
        """Why it blocks its partition."""
        if self.raised:
            return f"{self.expectation} raised: {self.detail}"
        return f"{self.expectation} failed: {self.detail}. The rule: {self.rule.rstrip('.')}" if self.blocks else None

    @property
    def reason(self) -> str:
        """What the quarantine says of the rows that fail it."""
        return f"blocked: {self.rule} ({self.expectation})" if self.blocks else self.expectation


class Join(Record):
    """What a staging took from one lookup."""

    reach: tuple[int, int]  # the first and the last of the lookup's times that its rows could see
    state: str  # a fingerprint of the lookup's rows within that reach
    forgotten: int = 0  # how many drops within it had been forgotten
    answers: bool = False  # whether the keys that it looked up are stored
    unmatched: int = 0
    few_keys: bool = False  # whether its rows share so few keys of a lookup with times that their values move together
    own: tuple[str, str] | None = None  # of the dataset's own rows, the first and the last partition within reach
    delivered: str | None = None  # and what `state` would be if no partition were blocked

    def reaches_own(self, partitions: Iterable[str]) -> bool:
        return self.own is not None and any(self.own[0] <= name <= self.own[1] for name in partitions)


class Staging(Record):
    """One attempt to stage a partition. It is blocked, and has no parts, if one of its findings blocks."""

    id: str = Field(default_factory=new_id)
    partition: str
    settings: str
    inputs: str  # a fingerprint of the settings and the drops' contents together
    drops: dict[str, str]  # name to id
    rows: Rows = Rows()
    differing: int = 0  # dropped duplicates whose values were not the winner's
    fingerprint: str = ""
    training: str = ""  # a fingerprint of the training rows alone
    parts: list[Part] = []
    checks: list[Check] = []
    reasons: dict[str, int] = {}  # quarantined rows by reason
    precise: list[str] = []  # the `float` columns that an expression reads with more digits than 32 bits hold
    collapsed: dict[str, int] = {}  # the columns that have few of their values left in 32 bits, and how many
    findings: list[Finding] = []
    unended: bool = False  # its partition had not ended, so most of the anomaly checks are still to come
    lookups: dict[str, Join] = {}
    created_at: str = Field(default_factory=timestamp)
    run: str

    @model_validator(mode="before")
    @classmethod
    def _with_findings(cls, raw: dict[str, Any]) -> dict[str, Any]:
        if "findings" in raw:
            return raw
        return raw | {"findings": findings_from(raw["partition"], raw.get("reason"), raw.get("anomalies", []))}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def reason(self) -> str | None:
        """Why it is blocked, as a `Message`."""
        if not self.findings or not (blocking := [finding for finding in self.findings if finding.blocks]):
            return None
        if blocking[0].remedy or not blocking[0].is_anomaly:
            return blocking[0].message
        more = f" It has {len(blocking):,} anomalies in all." if len(blocking) > 3 else ""
        shown = " ".join(finding.text for finding in blocking[:3])
        return Message(f"{shown}{more} Correct the source, or ", Control("accept", self.partition), ".")

    @property
    def anomalies(self) -> list[Anomaly]:
        found = (finding for finding in self.findings if finding.is_anomaly)
        return [
            Anomaly(self.partition, f.column, cast(AnomalyKind, f.kind), str(f.text), f.accepted, f.severe)
            for f in found
        ]

    @property
    def rollback(self) -> Finding | None:
        return next((finding for finding in self.findings if finding.kind == "rollback" and finding.blocks), None)

    def is_blocked_by(self, *kinds: str) -> bool:
        return any(finding.blocks and finding.kind in kinds for finding in self.findings)

    def count(self, split: str) -> int:
        return sum(part.splits.get(split, 0) for part in self.parts)

    @property
    def passed(self) -> int:
        """The rows by which it is judged: those written, and those that a split's gap keeps out for now."""
        return self.rows.written + sum(part.gap for part in self.parts)


class Baseline(Record):
    """What the gate remembers of a partition's last good rows. It holds no cell or name, so it can outlive them."""

    partition: str
    span: tuple[datetime, datetime] | None  # None stands for all time
    settings: str = ""
    origin: str = ""
    copies: list[str] = []  # the hashes of the drops whose rows passed, without those that are revoked
    held: list[str] = []  # those of the drops whose rows are blocked here
    read: int = 0  # this and `written` count no row of a revoked drop
    written: int = 0
    erased: int = 0
    revoked: bool = False  # whether any of its rows, or looked-up values, are
    approvals: list[Finding] = []
    rollback: Finding | None = None

    def overlaps(self, span: tuple[datetime, datetime] | None) -> bool:
        return self.span is None or span is None or (self.span[0] < span[1] and span[0] < self.span[1])


class Repeat(Record):
    """A drop that brings a partition rows which other drops bring too."""

    drops: tuple[str, str]  # the drop, and the one that has most of those rows
    shared: int
    rows: tuple[int, int]  # its own, and those of all others
    distinct: tuple[int, int]  # of those, how many differ from the others in their own drop


class Measurements(Record):
    """What a build saw that the gate needs, and that the staging does not keep."""

    example: str | None = None  # of a quarantined row
    unmatched: dict[str, str | None] = {}  # for each lookup, the key of a row without a match
    conflict: Finding | None = None  # two rows of a lookup with one key
    repeats: list[Repeat] = []  # those that share most rows come first
