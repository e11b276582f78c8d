"""What cutting rows into fragments found: of a whole drop, or of a piece, and how those of its pieces add up."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

from shardline.store.records import Erased, Fragment, Span
from shardline.workers.job import Outcome

_BYTES_A_SECOND = 50e6
_SECONDS_A_FILE = 0.015


def cutting_seconds(size: int) -> float:
    return _SECONDS_A_FILE + size / _BYTES_A_SECOND


class ExtractStats(Outcome):
    rows: int = 0
    unparsed: int = 0
    unassigned: int = 0
    example: str | None = None
    fragments: dict[str, Fragment] = {}
    spans: dict[str, Span] = {}
    reasons: dict[str, int] = {}  # a lookup's quarantined rows
    keyless: int = 0  # a lookup's rows with a null key
    future_years: dict[str, tuple[int, str]] = {}
    notes: list[str] = []  # in words that follow the drop's name
    fragment_files: list[str] = []
    quarantine_files: list[str] = []
    refused: bool = False  # of a piece that cannot be judged alone

    def files(self) -> list[str]:
        return [*self.fragment_files, *self.quarantine_files]

    def with_erased(self, erased: Erased) -> Self:
        """Counts the rows that its copy lacks, as if they were there."""
        fragments = dict(self.fragments)
        for name in filter(None, erased.rows):
            fragment = fragments.get(name, Fragment(rows=0, batches=[]))
            fragments[name] = fragment.model_copy(update={"rows": fragment.rows + erased.rows[name]})
        return self.model_copy(update={"rows": self.rows + erased.total, "fragments": fragments})

    def ledger_fields(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("rows", "unparsed", "unassigned", "example", "fragments", "spans")}

    @classmethod
    def of_pieces(cls, pieces: Sequence["ExtractStats"]) -> Self:
        fragments: dict[str, dict[int, Fragment]] = {}
        spans: dict[str, list[Span]] = {}
        future: dict[str, tuple[int, str]] = {}
        for piece, stats in enumerate(pieces):
            for name, fragment in stats.fragments.items():
                fragments.setdefault(name, {})[piece] = fragment
            for name, span in stats.spans.items():
                spans.setdefault(name, []).append(span)
            for name, (count, example) in stats.future_years.items():
                earlier, first = future.get(name, (0, example))
                future[name] = earlier + count, first
        counts = ("rows", "unparsed", "unassigned", "keyless")
        return cls(
            **{key: sum(getattr(stats, key) for stats in pieces) for key in counts},
            example=next((stats.example for stats in pieces if stats.example), None),
            fragments={name: _joined_fragment(found) for name, found in fragments.items()},
            spans={name: _joined_span(found) for name, found in spans.items()},
            reasons=sum((Counter(stats.reasons) for stats in pieces), Counter[str]()),
            future_years=future,
            # The first piece speaks of the header. One more stands for all the others, which would repeat it.
            notes=[*pieces[0].notes, *next((stats.notes for stats in pieces[1:] if stats.notes), [])],
            fragment_files=[file for stats in pieces for file in stats.fragment_files],
            quarantine_files=[file for stats in pieces for file in stats.quarantine_files],
            refused=any(stats.refused for stats in pieces),
        )


def _joined_fragment(by_piece: dict[int, Fragment]) -> Fragment:
    rows = sum(fragment.rows for fragment in by_piece.values())
    return Fragment(rows=rows, batches=[], pieces={piece: fragment.batches for piece, fragment in by_piece.items()})


def _joined_span(spans: list[Span]) -> Span:
    return Span(
        first=min(span.first for span in spans),
        last=max(span.last for span in spans),
        checksum=sum(span.checksum for span in spans) % 2**64,
        bytes=sum(span.bytes for span in spans),
        zoneless=any(span.zoneless for span in spans),
        midnights=all(span.midnights for span in spans),
    )
