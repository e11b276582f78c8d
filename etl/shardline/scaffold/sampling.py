"""Samples a source, each split by itself where the files' names fix them, and settles the keys of `source`."""

import os
import re
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.errors import DataError
from shardline.formats.manifest import SPLITS
from shardline.scaffold.reading import column_name, texts_of
from shardline.scaffold.source import source_spec
from shardline.sources import open_source
from shardline.sources.csv.header_rows import TAKEN_FOR_HEADER
from shardline.sources.files import Files
from shardline.sources.listing import covers, normalize_path
from shardline.sources.sample import NULL_WORDS, Sample, Sampler, joined_cells
from shardline.spec.base import SpecKeys
from shardline.spec.source import CellOptions
from shardline.wording import counted, listed

# Finds the files and folders whose names say which split they hold.

SPLIT_WORDS = {
    **{name: name for name in SPLITS},
    "training": "train",
    "testing": "test",
    **dict.fromkeys(("val", "valid", "dev", "eval"), "validation"),
}
_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_WORDS)})(?![a-z])", re.IGNORECASE)


def split_files(names: list[str]) -> dict[str, list[str]]:
    """The files of each split, if some are named for training and others, in the same way, for another split."""
    root = _common_folder(names)
    families: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in names:
        if match := _WORD.search(name, len(root)):
            # So that train_delays.csv and blood_test.csv are not taken for splits of one table.
            rest = re.split("[/.]", name[match.end() :])[0]
            family = re.sub(r"[-_]?[0-9a-f]{8,}|[-_]?\d+", "", f"{name[len(root) : match.start()]}*{rest}".lower())
            families[family][SPLIT_WORDS[match[1].lower()]].append(name)
    whole = [files for files in families.values() if "train" in files and len(files) > 1]
    largest = max(whole, key=lambda files: sum(map(len, files.values())), default={})
    return {split: largest[split] for split in SPLITS if split in largest}


def _paths_for(files: list[str], path: str, names: list[str]) -> list[str]:
    """Paths that stand for these files and no other of the `names`: one that takes in later ones too, if any does."""
    root = _common_folder(names)
    match = _WORD.search(files[0], len(root))
    assert match
    candidates = []
    if (end := files[0].find("/", match.end())) >= 0:
        folder, leaf = files[0][:end], os.path.basename(normalize_path(path))
        candidates.append(f"{folder}/**/{leaf}" if re.search("[*?]", leaf) else folder)
    if len(files) > 1:
        stem = root + re.sub(r"\d+", "*", files[0][len(root) : match.end()])
        suffix = re.search(r"(\.[A-Za-z]\w*)+$", files[0][match.end() :])
        candidates.append(f"{stem}{'*/**/*' if end >= 0 else '*'}{suffix[0] if suffix else ''}")
    exact = (candidate for candidate in candidates if [name for name in names if covers(candidate, name)] == files)
    return [found] if (found := next(exact, None)) else files


def _common_folder(names: list[str]) -> str:
    """With its slash. What it is called says nothing of the files in it."""
    levels = zip(*(name.split("/")[:-1] for name in names), strict=False)
    return "".join(f"{level[0]}/" for level in takewhile(lambda level: len(set(level)) == 1, levels))


@dataclass(frozen=True)
class SampledSource:
    keys: SpecKeys
    sample: Sample
    label: str | None
    """The one that was given, or else the one column that the test files lack."""
    splits: list[str] = field(default_factory=list)
    """The splits that the files fix."""
    held_out: NDArray[np.bool_] | None = None
    """If they fix any, the rows that are not for training."""


@dataclass(frozen=True)
class _SplitPlace:
    path: str
    split: str
    sample: Sample


def sample_source(name: str, keys: SpecKeys, label: str | None) -> SampledSource:
    source = open_source(source_spec(name, keys))
    if isinstance(source, Files) and keys.get("path"):
        names = source.found_names()
        if splits := split_files(names):
            return _sample_splits(name, keys, label, splits, names)
    sample = _sample(name, keys)
    return SampledSource(keys | sample.keys, sample, label)


def _sample(name: str, keys: SpecKeys) -> Sample:
    """What the first file says of its header is what a run will apply to all, so they are read again with it."""
    sample = _sample_once(name, keys)
    if not sample.keys or sample.files < 2:
        return sample
    again = _sample_once(name, keys | sample.keys)
    # A file's first row may have passed for its header, until the first file showed that there is none.
    notes = [note for note in sample.notes if TAKEN_FOR_HEADER not in note]
    return replace(again, keys=sample.keys, notes=list(dict.fromkeys([*notes, *again.notes])))


def _sample_once(name: str, keys: SpecKeys) -> Sample:
    with tempfile.TemporaryDirectory() as scratch:
        return cast(Sampler, open_source(source_spec(name, keys))).sample(Path(scratch))


def _sample_splits(
    name: str, keys: SpecKeys, label: str | None, splits: dict[str, list[str]], names: list[str]
) -> SampledSource:
    places: list[_SplitPlace] = []
    for split, files in splits.items():
        for path in _paths_for(files, keys["path"], names):
            sample = _sample(name, keys | {"path": path})
            # Without a header, a few rows of text may fail to show what those for training do.
            if places and "names" not in sample.keys and _is_numbered(first := places[0].sample, len(sample.header)):
                sample = replace(_sample(name, keys | first.keys | {"path": path}), keys=first.keys)
            places.append(_SplitPlace(path, split, sample))
    if not places[0].sample.rows:
        raise DataError(f"{places[0].path} has no rows to draft a spec from. Give a file that has.")
    notes = []
    if others := sorted(set(names).difference(*splits.values())):
        shown = listed([Path(other).name for other in others], 3)
        notes.append(f"Left out {counted(len(others), 'file')} that no split is named for: {shown}.")
    if label is None and (label := _lacking_in_test(places)):
        notes.append(f"{label} is taken for the label, since only the test files lack it.")
    unlabelled = [place for place in places if label and _lacks(place.sample, label)]
    if unlabelled and unlabelled[0] is not places[0]:
        notes.append(f"Left out, since it has no {label}: {listed([place.path for place in unlabelled])}.")
        places = [place for place in places if not any(place is other for other in unlabelled)]
    return _joined(keys, places, label, notes)


def _is_numbered(sample: Sample, width: int) -> bool:
    return sample.keys.get("names") == [f"column_{number + 1}" for number in range(width)]


def _lacking_in_test(places: list[_SplitPlace]) -> str | None:
    train, tests = places[0].sample, [place.sample for place in places if place.split == "test"]
    lacking = [c for c in train.cells if tests and not _lacks(train, c) and all(_lacks(test, c) for test in tests)]
    return lacking[0] if len(lacking) == 1 else None


def _lacks(sample: Sample, column: str) -> bool:
    cells = next((cells for name, cells in sample.cells.items() if column_name(name) == column_name(column)), None)
    if cells is None or cells.null_count == len(cells):
        return sample.rows > 0
    return cells.type == pa.string() and not len(texts_of(cells, CellOptions(null_values=NULL_WORDS)))


def _joined(keys: SpecKeys, places: list[_SplitPlace], label: str | None, notes: list[str]) -> SampledSource:
    samples, first = [place.sample for place in places], places[0].sample
    cells, partial = joined_cells([pa.table(sample.cells) for sample in samples if sample.rows])
    sample = replace(
        first,
        cells=cells,
        types={name: kind for sample in samples for name, kind in sample.types.items()},
        notes=list(dict.fromkeys([*notes, *(note for sample in samples for note in sample.notes)])),
        partial=partial.union(*(sample.partial for sample in samples)),
        files=sum(sample.files for sample in samples),
        unread=sum((sample.unread for sample in samples), Counter[str]()),
    )
    if len(places) == 1:
        return SampledSource(keys | {"path": places[0].path} | first.keys, sample, label)
    splits = list(dict.fromkeys(place.split for place in places))
    fixed = len(splits) > 1
    common = {key: value for key, value in first.keys.items() if all(s.keys.get(key) == value for s in samples)}
    entries = [
        {"path": place.path}
        | ({"split": place.split} if fixed else {})
        | {key: value for key, value in place.sample.keys.items() if key not in common}
        for place in places
    ]
    keys = {key: value for key, value in keys.items() if key != "path"} | common | {"files": entries}
    if not fixed:
        return SampledSource(keys, sample, label)
    held_out = np.repeat([place.split != "train" for place in places], [sample.rows for sample in samples])
    return SampledSource(keys, sample, label, splits, held_out)
