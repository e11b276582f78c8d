"""What every source can do."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar

from shardline.formats.digest import digest
from shardline.spec import Column, Spec
from shardline.spec.base import PARSE, STEP_VERSIONS
from shardline.spec.settings import table_of
from shardline.spec.source import CellOptions, SourceSection
from shardline.spec.windows import Window
from shardline.store import Store
from shardline.store.records import Drop

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from shardline.columns.cell_edits import CellEditor

    RowNumbers = np.typing.NDArray[np.int64]


@dataclass(frozen=True)
class Archive:
    """What the store holds besides the known drops. It is private, and for Shardline's own sources."""

    store: Store
    former: list[Drop]
    """The ledger's entries of other origins than the source's."""
    replaced: list[Drop] = field(default_factory=list)
    """A source adds the former drops whose rows it has offered anew."""


@dataclass(frozen=True)
class Request:
    known: Mapping[str, Drop]
    """The ledger's entries of this source's origin, by name."""
    windows: list[Window] | None
    """The partitions that the run was given dates for."""
    now: datetime
    scratch: Path
    notes: list[str] = field(default_factory=list)
    """A source adds sentences for the run's summary here."""
    refused: dict[str, str] = field(default_factory=dict)
    """Why each drop that could not be read was refused."""
    archive: Archive | None = None
    only: Collection[str] | None = None
    """The partitions to which a trial keeps. This and the next are private too."""
    backfill: bool = False
    settled: Collection[Window] = ()
    """The stored windows whose wait has ended, which are to be read again. It is private."""
    others: Sequence["Source"] = ()
    """The dataset's other tables, whose files may lie among the source's. It is private."""


@dataclass(frozen=True)
class Offer:
    """A local copy of something that is new, or may have changed. Ingest takes the file over."""

    name: str
    file: Path
    stamp: str
    read_at: str
    partition: str | None = None
    query: str | None = None


class Source(ABC):
    section: ClassVar[type[SourceSection]] = SourceSection
    """The keys that a spec's `source` may have."""
    ordered = True
    """Whether the same rows always come in the same order."""
    transactional = False
    """Whether no delivery can be cut short, so that a partition which shrinks was meant to. This is private."""
    _corrections: ClassVar[tuple[str, ...]] = ()
    """The fixes to its format's parsing. One more has the stored drops parsed again."""

    def __init__(self, spec: Spec) -> None:
        self.spec = table_of(spec)

    @property
    def origin(self) -> str:
        """Drops count only while the spec's source has the origin that they were read under."""
        return self.spec.source.kind

    @abstractmethod
    def offers(self, request: Request) -> Iterator[Offer]: ...

    @abstractmethod
    def read(self, name: str, file: Path) -> Iterator["pa.Table"]:
        """A copy's cells, unparsed, under the declared names and with a ROW column.

        REASON and VALUE may mark rows that could not be read, and SPLIT may fix their split. A copy that
        cannot be read at all raises DataError, in words that follow the drop's name.
        """

    def options(self, name: str) -> CellOptions:
        return self.spec.source

    def settings(self, name: str) -> str:
        """A fingerprint of all that decides a drop's fragments, besides its bytes."""
        return self._settings_under(self.options(name))

    def _settings_under(self, options: CellOptions) -> str:
        version = STEP_VERSIONS[PARSE]
        rules = [*([version] if version > 1 else []), *(["markers by value"] if options.has_numeric_markers else [])]
        return digest(self.origin, options.settings_of(PARSE), self._parsing, *rules, *self._corrections)

    @cached_property
    def _parsing(self) -> dict[str, Any]:
        """The spec's share of `settings`, which is the same for every drop."""
        return self.spec.parsing()

    def pending(self, known: Mapping[str, Drop]) -> list[str]:
        """The names that a run would read, where that can be told without reading."""
        return []

    def wanted_drops(self, known: Mapping[str, Drop], windows: list[Window] | None, now: datetime) -> dict[str, str]:
        """The names that a run would ask for, each with the reason. The arguments are those of a `Request`."""
        return dict.fromkeys(self.pending(known), "it is new, or has been touched")

    def wanted_bytes(self, ledger: Collection[Drop], names: Collection[str]) -> int | None:
        """About how large the copies of these names would be. None means that only a run may read them."""
        return None

    def out_of_reach(self) -> str | None:
        """Why this process cannot read the source, though another may."""
        return None

    def content_hash(self, file: Path) -> str | None:
        """A hash of what a copy holds, whatever its packing. None stands for the hash of its bytes."""
        return None

    def strays(self, others: Sequence["Source"]) -> dict[str, str]:
        """Why each file is refused that lies among its own, may have rows, and is not read by it or the `others`."""
        return {}

    def reads(self, name: str) -> bool:
        """Whether a file that another table has come across is one of this source's. This and `strays` are private."""
        return False

    def vanished(self, name: str) -> bool:
        """Whether `offers` found a known name gone."""
        return False

    @property
    def mirrors(self) -> bool:
        """Whether a drop that has vanished takes its rows along."""
        return False

    def waiting(self) -> list[str]:
        """The names that `offers` left for the next run, since they had not arrived whole."""
        return []

    def is_being_replaced(self, name: str) -> bool:
        """Whether the files that take a vanished drop's place may not all be there yet."""
        return False

    def path_cells(self, name: str) -> dict[str, str | None]:
        """The cells of the declared columns that a drop's name gives. This and the three above are private."""
        return {}

    def read_copy(self, name: str, file: Path) -> Iterator["pa.Table"]:
        """As `read`, for whatever `write_without` may have left of a copy. This and the next four are private."""
        from shardline.columns import kept_cells
        from shardline.columns.arrow_types import plain_table

        is_kept = kept_cells.holds_cells(file)
        return map(
            plain_table, kept_cells.read_cells(file, self.spec.read_columns) if is_kept else self.read(name, file)
        )

    def write_without(self, name: str, file: Path, rows: "RowNumbers", target: Path) -> bool:
        """Writes a copy that lacks the rows with these ascending numbers. Returns whether the others keep theirs.

        A format that Shardline can write keeps all its columns. Any other keeps the declared ones.
        """
        from shardline.columns.kept_cells import write_cells

        write_cells(self.read_copy(name, file), self.spec.read_columns, rows, target)
        return True

    def edit_cells(self, name: str, file: Path, editor: "CellEditor", target: Path) -> None:
        """Writes a copy as the editor leaves it, which is shown all that it holds, declared or not.

        A plug-in's must have been through `write_without`.
        """
        from shardline.columns.kept_cells import edit_kept_cells

        edit_kept_cells(file, editor, target)

    def all_cells(self, name: str, file: Path) -> Iterator["pa.Table"]:
        """The rows of `read` with every column that the copy has, where its format can tell."""
        return iter(())

    def holds_more_than_rows(self, file: Path) -> bool:
        """Whether a copy may hold more than `edit_cells` shows of its rows. `write_without` leaves that out."""
        from shardline.columns.kept_cells import holds_cells

        return type(self).edit_cells is Source.edit_cells and not holds_cells(file)

    def image_folders(self, name: str) -> list[str]:
        """Where a drop's relative image paths start, in the order to try. Each is relative to the spec."""
        return [""]

    def job_of(self, name: str) -> str | None:
        """What tells the engine's job that wrote the drop, if it is one part of that job's output. This is private."""
        return None

    def is_part(self, name: str) -> bool:
        """Whether the drop is one part of a larger delivery, so that it is no fault if it has no rows."""
        return self.job_of(name) is not None

    def limits_unassigned(self, name: str) -> bool:
        """Whether the drop is refused if too many of its rows have no usable time."""
        return True


def declared_cells(
    tables: Iterable["pa.Table"], columns: Mapping[str, Column], first_row: int = 1
) -> Iterator["pa.Table"]:
    """Tables under the source's names, as `Source.read` must give them."""
    from shardline.columns.arrow_types import plain_table
    from shardline.sources.fields import numbered_cells

    return numbered_cells(map(plain_table, tables), columns, CellOptions(), first_row)


# Lets several workers read one large copy, where its format allows.

MOST_PIECES = 256  # the ledger lists the batches of each


@dataclass(frozen=True)
class Piece:
    """Some consecutive rows of a copy. `start` and `stop` are in the format's own unit: bytes, or row groups."""

    start: int
    stop: int
    first_row: int
    next_row: int | None = None
    """The number of the row after it, where the reader has to check that."""
    layout: dict[str, Any] = field(default_factory=dict)
    """What the reader would otherwise learn from the file's head."""


class Divisible(ABC):
    """A source whose pieces, read one after another, give the rows that its `read` does."""

    @abstractmethod
    def pieces(self, name: str, file: Path, size: int) -> list[Piece]:
        """Pieces of about `size` bytes of values. With fewer than two, the copy is read whole."""

    @abstractmethod
    def read_piece(self, name: str, file: BinaryIO, piece: Piece) -> Iterator["pa.Table"]:
        """Raises DataError if the piece cannot be judged alone. The copy is then read whole, for the verdict."""
