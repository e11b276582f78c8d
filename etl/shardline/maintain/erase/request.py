"""Checks what `erase` is asked for, and turns the values into hashes. No message quotes one."""

import csv
import io
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.expression_syntax import lookups_behind
from shardline.columns.parse import parse_cells
from shardline.dataset.ledger import known_drops
from shardline.dataset.runs import RunContext
from shardline.erasures.hints import hints_of, listed_hints
from shardline.erasures.mentions import is_number, redactor_of
from shardline.erasures.person_columns import as_erased, with_sources
from shardline.erasures.records import Erasure, Erasures, check_declared, erased_columns
from shardline.erasures.spellings import spellings_of
from shardline.errors import UsageError, suggest
from shardline.ingest.extract.sync import outdated_drops
from shardline.maintain.erase.tasks import loose_forms
from shardline.sources.csv.rows import PADDING
from shardline.sources.header import loose_name
from shardline.spec import Spec
from shardline.spec.column import source_names
from shardline.spec.source import CellOptions
from shardline.store.records import INGESTING
from shardline.wording import listed

# Reads the file of `--values`: a CSV of one column, with or without its name.

MAX_VALUES = 1_000_000
_MAX_BYTES = 256 * 2**20


def _values_in(file: Path, headers: Collection[str]) -> dict[str, str]:
    """The values by their place. `headers` are the loose names that the column may have."""
    rows = csv.reader(io.StringIO(_text_of(file), newline=""), skipinitialspace=True, strict=True)
    values, has_header = dict[str, str](), False
    try:
        for row in rows:
            place, cells = f"{file}: line {rows.line_num}", [cell for cell in row if cell.strip(PADDING)]
            if not cells or (rows.line_num == 1 and cells[0].startswith("sep=")):
                continue
            if len(cells) > 1 or not set(";\t\0\r\n").isdisjoint(cells[0].strip()):
                raise UsageError(
                    f"{place} has several cells, or a control character. Keep one column, and give such a value "
                    "with --value."
                )
            if loose_name(cells[0]) not in headers:
                values[place] = cells[0].removeprefix("\ufeff")
            elif values and not has_header:
                raise UsageError(f"{place} is the column's name. Remove the lines above it, or else this one.")
            else:
                has_header = True
            if len(values) > MAX_VALUES:
                raise UsageError(f"{file} has over {MAX_VALUES:,} values, which is the limit. Divide it.")
    except csv.Error:
        raise UsageError(f"{file}: line {rows.line_num} has a quote that is not closed there. Correct it.") from None
    return values


def _text_of(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            content = stream.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise UsageError(f"{file} is over {_MAX_BYTES // 2**20} MiB, which is the limit. Divide it.")
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise UsageError(f"--values: cannot read {file} ({error.strerror}). Check the path.") from None
    except UnicodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it as such, with one value on each line.") from None


@dataclass(frozen=True)
class EraseRequest:
    columns: list[str]
    values: list[frozenset[str]]
    """For each value, the texts that the columns would have for it."""
    exact: bool = False
    blank: bool = False

    @property
    def texts(self) -> set[str]:
        return set().union(*self.values)

    def erasure(self, spec: Spec, erasures: Erasures) -> Erasure:
        columns = [as_erased(spec, name) for name in sorted(self.columns)]
        return Erasure(
            columns=columns,
            hashes=sorted(map(erasures.hash_of, self.texts)),
            hints=listed_hints(self.texts),
            spellings=spellings_of(self.texts, erasures, exact=self.exact),
            has_numbers=any(map(is_number, self.texts)),
            exact=self.exact,
            blank=self.blank,
        )

    def loose(self, erasures: Erasures) -> dict[str, int]:
        """By hash, the hints of what the values have in common with their other forms."""
        forms = loose_forms(pa.array(() if self.exact else self.texts, pa.string()))
        return dict(zip(map(erasures.hash_of, forms.to_pylist()), hints_of(forms).tolist(), strict=True))

    def forms_of_unfound(self, erasures: Erasures, found: Collection[str], forms: Collection[str]) -> set[str]:
        """Those of the `forms` that are of a value which no row has. `found` has the hashes of the others."""
        unfound = [text for texts in self.values if not erasures.among(texts, found) for text in texts]
        wanted, given = loose_forms(pa.array(unfound, pa.string())), pa.array(forms, pa.string())
        return set(given.filter(pc.is_in(loose_forms(given), wanted)).to_pylist())


def read_request(spec: Spec, columns: Sequence[str], values: Sequence[str], file: Path | None) -> EraseRequest:
    columns = list(dict.fromkeys(columns))
    _check_columns(spec, columns)
    given = {f"--value number {number}": value for number, value in enumerate(values, 1)}
    if file:
        names = {loose_name(own) for name in columns for own in (name, *source_names(name, spec.columns[name]))}
        given |= _values_in(file, names)
    if not given:
        raise UsageError(f"{file} has no value. Put one on each line." if file else "Give --value, or --values FILE.")
    texts, forms = pa.array(list(given.values()), pa.string()), [set[str]() for _ in given]
    for column in (spec.columns[name] for name in columns):
        single = column.model_copy(update={"type": column.element})
        for reading in (single, single.model_copy(update={"map": {}})):
            parsed, _ = parse_cells(texts, reading, CellOptions(trim=spec.source.trims), spec.zone.key)
            for found, text in zip(forms, parsed.cast(pa.string()).to_pylist(), strict=True):
                found.update(filter(None, [text]))
    for place in (place for place, found in zip(given, forms, strict=True) if not found):
        kind = spec.columns[columns[0]].element
        raise UsageError(f"{place} is empty, or no valid {kind}, so it is no value of {columns[0]}. Correct it.")
    return EraseRequest(columns, list(dict.fromkeys(map(frozenset, forms))))


def check_spec(context: RunContext, erasures: Erasures) -> None:
    """Raises UsageError for a spec under which the stored rows cannot be found, or which would keep a value."""
    spec, history = context.spec, context.catalog.history
    check_declared(spec, erasures)
    if places := redactor_of(spec, erasures).places(context.writer.document):
        raise UsageError(
            f"{spec.file}: {listed(places)}: this names a value that is to be erased, and each run stores its spec and "
            "suite. Remove the value there, and erase again."
        )
    columns = erased_columns(spec, erasures)
    for vocabulary, sharing in spec.vocabularies.items():
        others = [name for name, column in sharing.items() if name not in columns and not column.reserved_ids]
        if others and columns.keys() & sharing.keys():
            raise UsageError(
                f"{others[0]} shares the vocabulary {vocabulary}, and has no id for a token that is retired. "
                f"Add --column {others[0]}."
            )
    if (last := history.last_run(INGESTING)) and last.spec != context.run.spec:
        ledger, staged = context.catalog.ledger(), history.spec_of(last).get("columns", {})
        is_read_anew = any(
            outdated_drops(table.source, known := known_drops(table).values())
            or (not known and any(drop.state == "active" for drop in ledger))
            for table in context.tables
        )
        if is_read_anew or not columns.keys() <= staged.keys():
            raise UsageError(
                f"{spec.file} has other columns or sources than the last run had. Run `shardline ingest {spec.file}` "
                "first, or erase with the spec of that run."
            )


def _check_columns(spec: Spec, names: list[str]) -> None:
    for name in names:
        if name not in spec.columns:
            raise UsageError(
                f"--column: {spec.file} has no column {name!r}. {suggest(name, spec.columns)} If only the source has "
                "it, declare it with `role: ignore`, and run once."
            )
        column = spec.columns[name]
        if column.element not in ("string", "int"):
            raise UsageError(f"--column: {name} has type {column.type}. Name a column of texts or ints.")
        if column.expr and (lookups := lookups_behind(spec, name)):
            raise UsageError(f"--column: {name} is derived from the lookup {lookups[0]}. Name a column of the source.")
        if with_sources(spec, name).keys() & (spec.given_columns.keys() - spec.read_columns.keys()):
            raise UsageError(
                f"--column: {name} is measured from an image, and no drop has it. Name a column of the source, or "
                "withdraw one image with `shardline forget`."
            )
    if (lookup := spec.columns[names[0]].lookup) and all(spec.columns[name].lookup for name in names):
        match = listed(list(spec.lookups[lookup].match))
        raise UsageError(
            f"--column: {names[0]} comes from the lookup {lookup}, so the source's own rows would stay. Name a column "
            f"of the source too, or in its place{f', such as {match}' if match else ''}."
        )
