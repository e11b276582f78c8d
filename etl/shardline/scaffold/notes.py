"""What `init` says about columns: beside each in the spec, and grouped on the terminal."""

from collections.abc import Iterable
from enum import Enum

from shardline.wording import listed


class Remark(Enum):
    """A sentence in which `{}` stands for the columns that it concerns. The gravest come first."""

    LEAK = "Ignored, since they give the label away: {}. If one is known when you predict, make it a feature."
    UNREAD = "Cells that do not parse will quarantine their rows: {}. Over 5% of a partition's rows block it."
    NO_TIME = "Rows without a time belong to no partition, and will be quarantined: {}."
    DROPPED = "Rows with a null here will be dropped: {}."
    NULL_CLASS = "A class of the label may mean that there is none: {}. If so, list it in the column's `null_values`."
    NO_TYPE = "Left out, since no column type holds them: {}."
    EMPTY = "Ignored, since the sample has no value to tell their type by: {}."
    OPTIONAL = "Optional, since some files lack them: {}."
    MIXED = "Read as text, though most cells are numbers: {}."
    NULL_WORDS = "Read as null: {}."
    KEPT_WORDS = "Read as values, not as null: {}. A column's `null_values` changes that."
    FORMAT = "Times whose format was guessed: {}."
    IDENTIFIER = "Ignored, since they name or number the rows: {}."
    UNSEEN = "Ignored, since validation would have mostly values that training never saw: {}."
    CONSTANT = "Ignored, since the sample has one value: {}."
    MEASURED = "Ignored, since the image itself is measured: {}."
    CODE = "Numbers that were taken for codes, and are not scaled: {}."
    NO_PARTITION = "Times that do not partition the rows: {}."

    @property
    def ignores(self) -> bool:
        return self.value.startswith("Ignored")

    def of(self, subjects: Iterable[str]) -> str:
        return self.value.format(listed(list(subjects), 6))


def grouped(remarks: Iterable[tuple[Remark, str]]) -> list[str]:
    """One note for each kind of remark."""
    subjects: dict[Remark, list[str]] = {remark: [] for remark in Remark}
    for remark, subject in remarks:
        subjects[remark].append(subject)
    return [remark.of(names) for remark, names in subjects.items() if names]
