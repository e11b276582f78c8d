"""Drafts the split, and finds the features whose values training would then never see."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import mask_of
from shardline.columns.scalars import epoch_seconds, partitions_of
from shardline.dataset.status import find_anchor
from shardline.scaffold.columns import ColumnDraft
from shardline.scaffold.reading import IDENTIFIER, PERSON, Remark
from shardline.scaffold.roles import names_rows
from shardline.scaffold.sampling import SPLIT_WORDS, SampledSource
from shardline.scaffold.transforms import is_free_text, takes_vocabulary
from shardline.spec.base import SpecKeys
from shardline.spec.images import Measures
from shardline.spec.windows import Partitioning

_ENOUGH_PEOPLE = 30  # for each split to get some
_LARGEST_PERSON = 0.2
_ENOUGH_ROWS = 20
_MOST_UNSEEN = 0.6


@dataclass(frozen=True)
class SplitDraft:
    keys: SpecKeys | None
    note: str
    groups: NDArray[np.intp] | None = None
    """A number for each row. Those with the same are in one split."""
    held_out: NDArray[np.bool_] | None = None
    """The rows that are not for training, where the source says so."""


def hash_split(columns: list[str] | str) -> SpecKeys:
    return {"hash": columns, "weights": {"train": 80, "validation": 10, "test": 10}}


def draft_split(source: SampledSource, drafts: list[ColumnDraft], partition: SpecKeys | None) -> SplitDraft:
    """Also ignores the column that decides the split."""
    if source.splits:
        note = f"The files' names fix the split: {', '.join(source.splits)}."
        if "validation" not in source.splits:
            note += (
                " For validation rows, remove `split: train` from its entry, and add "
                "`split: {hash: all, weights: {train: 90, validation: 10}}`."
            )
        return SplitDraft(None, note, held_out=source.held_out)
    if column := next(filter(_names_splits, drafts), None):
        return _by_column(column)
    if image := next((draft for draft in drafts if draft.type == "image"), None):
        return _by_hash([Measures.of(image.name).sha256], "by the image's content, so that copies are in one split")
    if partition and (dated := _by_date(next(d for d in drafts if d.name == partition["column"]), partition)):
        return dated
    people = [d for d in drafts if d.role == "feature" and d.type in ("int", "string") and PERSON.search(d.name)]
    # A bare id comes last, since it may be that of an order, of which a person has several.
    people = sorted(filter(_repeats, people), key=lambda draft: draft.name == "id")
    if person := next(filter(_can_split, people), None):
        person.keys["role"] = "ignore"
        person.facts.append("decides the split, so validation has only new ones")
        how = (
            f"by {person.name}, so that each one's rows are in one split. That makes it no feature: to learn an "
            "embedding of it, hash `all`"
        )
        return _by_hash([person.name], how, person.codes)
    caveat = f". Rows of one {people[0].name} may be in several: there are too few to split by" if people else ""
    ids = [draft.name for draft in drafts if draft.role == "ignore" and not draft.guess.doubt and names_rows(draft)]
    # A row's number may change with the next export.
    if key := max(ids, key=lambda name: bool(IDENTIFIER.search(name)), default=None):
        return _by_hash([key], f"by {key}{caveat}")
    return _by_hash("all", f"by all their values{caveat}")


def ignore_unseen(drafts: list[ColumnDraft], split: SplitDraft) -> None:
    for draft in drafts:
        if draft.role != "feature" or draft.is_list or not takes_vocabulary(draft) or is_free_text(draft):
            continue
        if len(draft.values) >= _ENOUGH_ROWS and (unseen := _unseen_share(draft.codes, split)) > _MOST_UNSEEN:
            draft.ignore(Remark.UNSEEN, f"{unseen:.0%} would be unseen in validation", f"{unseen:.0%}")


def _unseen_share(codes: NDArray[np.intp], split: SplitDraft) -> float:
    """The share of values outside training that it lacks. Under a hash, it is those that only one group has."""
    present = codes > 0
    if split.held_out is not None:
        unseen = ~np.isin(codes[present & split.held_out], codes[~split.held_out])
    else:
        groups = np.arange(len(codes)) if split.groups is None else split.groups
        size = len(codes) + 1
        groups_of_value = np.bincount(np.unique(codes * size + groups) // size)
        unseen = groups_of_value[codes[present]] == 1
    return float(unseen.mean()) if len(unseen) else 0.0


def _by_hash(columns: list[str] | str, how: str, groups: NDArray[np.intp] | None = None) -> SplitDraft:
    keys = hash_split(columns)
    return SplitDraft(keys, f"Rows are split 80/10/10 {how}.", groups)


def _by_date(time: ColumnDraft, partition: SpecKeys) -> SplitDraft | None:
    """Gives validation and test about a tenth of the sample each. None if its times are too few for that."""
    partitioning, seconds = Partitioning(**partition), epoch_seconds(time.values, "UTC")
    present = np.sort(seconds[mask_of(time.values.is_valid())])
    codes, names = partitions_of(time.values, partitioning)
    windows = (partitioning.window_named(name) if name else None for name in names)
    rows = {window: int(count) for window, count in zip(windows, np.bincount(codes), strict=False) if window}
    anchor = find_anchor(rows, datetime.now(UTC)).window
    for unit, length in (("d", 86_400), ("h", 3600)):
        test = present[len(present) * 9 // 10] // length * length
        earlier = present[present < test]
        validation = earlier[len(earlier) * 8 // 9] // length * length if len(earlier) else test
        if 2 * (present < validation).sum() < len(present):
            continue
        starts = {"validation": int(validation), "test": int(test)}
        if anchor and (end := int(anchor.end.timestamp())) >= test:  # then the splits move on as rows arrive
            dates = {name: f"-{(end - start) // length}{unit}" for name, start in starts.items()}
        elif unit == "d":
            dates = {name: str(datetime.fromtimestamp(start, UTC).date()) for name, start in starts.items()}
        else:
            break
        note = f"Rows are split by {time.name}: the newest are for test, and those before them for validation."
        return SplitDraft({"dates": dates}, note, held_out=seconds >= validation)
    return None


def _by_column(column: ColumnDraft) -> SplitDraft:
    column.keys["role"] = "ignore"
    splits = {word: SPLIT_WORDS[word.lower()] for word in column.values.unique().to_pylist()}
    if others := {word: split for word, split in splits.items() if word.lower() != split}:
        column.keys["map"] = others
    held_out = ~pc.starts_with(column.values, "train", ignore_case=True).to_numpy(zero_copy_only=False)
    return SplitDraft({"column": column.name}, f"The column {column.name} gives each row's split.", held_out=held_out)


def _names_splits(draft: ColumnDraft) -> bool:
    if draft.role != "feature" or draft.type != "string" or draft.nulls or not 1 < draft.distinct <= len(SPLIT_WORDS):
        return False
    splits = {SPLIT_WORDS.get(word.lower()) for word in draft.values.unique().to_pylist()}
    return "train" in splits and len(splits) > 1 and None not in splits


def _repeats(draft: ColumnDraft) -> bool:
    return draft.distinct < len(draft.values) - draft.values.null_count


def _can_split(person: ColumnDraft) -> bool:
    largest = np.bincount(person.codes).max()
    return person.distinct >= _ENOUGH_PEOPLE and largest <= _LARGEST_PERSON * len(person.codes)
