"""Where each kind of file lies in a dataset's folder."""

from collections.abc import Iterable

from shardline.formats.digest import digest

CATALOG = "catalog.sqlite"  # by default, beside the datasets' folders
IDENTITY = "dataset.json"
CHECKPOINT = "checkpoint.json"
ERASURES = "erasures.json"
TRIAL = "trial.json"
TRANSFORM_JSON = "transform.json"
TRANSFORM_FN = "transform_fn"
DERIVE_FN = "derive_fn"

RELEASES = "releases"
TAGS = "tags"
SPECS = "specs"
RUNS = "runs"
LEDGER = "ledger"
COPIES = "sources"
FRAGMENTS = "fragments"
STAGINGS = "stagings"
VALIDATIONS = "validations"
QUARANTINES = "quarantine"
PARTS = "staged"
PROFILES = "profiles"
TRANSFORMS = "transforms"
SHARDS = "shards"
TEMPORARY = "tmp"
IMAGE_INDEXES = "images"
PACKS = "packs"
RECEIPTS = "receipts"
JOINS = "joins"
EMBEDDED = "embedded"

JOURNAL = "journal"
TOTALS = f"{PROFILES}/totals"

# In the order of deletion: whatever names a file goes before that file, so a killed gc leaves no dead link.
SWEPT = (
    *(RELEASES, RECEIPTS, STAGINGS, LEDGER, TRANSFORMS, EMBEDDED, SHARDS, PARTS, PROFILES, VALIDATIONS, JOINS),
    *(QUARANTINES, FRAGMENTS, COPIES, IMAGE_INDEXES, PACKS, RUNS, SPECS, TEMPORARY),
)
ENTRIES = (*SWEPT, TAGS, JOURNAL, IDENTITY, CHECKPOINT, ERASURES, TRIAL)
"""All that lies directly in a dataset's folder."""


def is_private(path: str) -> bool:
    """Whether a file or folder is the writer's alone. A training job reads the others."""
    return path.partition("/")[0] in set(ENTRIES) - {RELEASES, TAGS, TRANSFORMS, EMBEDDED, SHARDS, IDENTITY}


def manifest(version: int) -> str:
    return f"{RELEASES}/{version:06d}.json"


def tag(name: str) -> str:
    return f"{TAGS}/{name}.json"


def spec(spec_id: str) -> str:
    return f"{SPECS}/{spec_id}.json"


def run(run_id: str) -> str:
    return f"{RUNS}/{run_id}.json"


def drop(drop_id: str) -> str:
    return f"{LEDGER}/{drop_id}.json"


def copy(sha256: str) -> str:
    return f"{COPIES}/{sha256}"


def fragments(file_id: str, piece: int | None = None) -> str:
    return f"{FRAGMENTS}/{file_id}.arrow" if piece is None else f"{pieces(file_id)}/{piece}.arrow"


def pieces(file_id: str) -> str:
    """The folder of the fragment files of a drop that was read in pieces, and of any drop's inline images."""
    return f"{FRAGMENTS}/{file_id}"


def inline_images(file_id: str, piece: int | None = None) -> str:
    """The images that a drop, or one piece of it, holds in its own cells."""
    return f"{pieces(file_id)}/{piece or 0}.images"


def image_index(index_id: str) -> str:
    return f"{IMAGE_INDEXES}/{index_id}.parquet"


def pack(name: str) -> str:
    return f"{PACKS}/{name}"


def chunk(chunk_id: str) -> str:
    """The list of images that one work item is to load."""
    return f"{TEMPORARY}/{chunk_id}.json"


def temporary(name: str) -> str:
    """A file that one work item leaves for another."""
    return f"{TEMPORARY}/{name}"


def staging(staging_id: str) -> str:
    return f"{STAGINGS}/{staging_id}.json"


def validation(staging_id: str) -> str:
    return f"{VALIDATIONS}/{staging_id}.json"


def quarantine(owner_id: str) -> str:
    """The owner is a staging or, for rows without a usable time, a fragment file."""
    return f"{QUARANTINES}/{owner_id}.parquet"


def joins(staging_id: str) -> str:
    """The folder of what a staging took from its lookups."""
    return f"{JOINS}/{staging_id}"


def joined_drops(staging_id: str) -> str:
    return f"{joins(staging_id)}/drops.json"


def answers(staging_id: str, lookup: str) -> str:
    """The keys that a staging looked up. The name is hashed, since some disks do not tell letter case."""
    return f"{joins(staging_id)}/{digest(lookup)}.arrow"


def embedded(table_id: str) -> str:
    return f"{EMBEDDED}/{table_id}.npz"


def part(fingerprint: str) -> str:
    return f"{PARTS}/{fingerprint}.parquet"


def profile(fingerprint: str) -> str:
    return f"{PROFILES}/{fingerprint}.arrow"


def transform(transform_id: str) -> str:
    return f"{TRANSFORMS}/{transform_id}"


def transform_description(transform_id: str) -> str:
    """This file is written last, so a transform that has it is whole."""
    return f"{transform(transform_id)}/{TRANSFORM_JSON}"


def transform_archive(transform_id: str) -> str:
    return f"{TRANSFORMS}/{transform_id}.zip"


def receipts(group: str) -> str:
    return f"{RECEIPTS}/{group}"


def receipt(group: str, item_id: str) -> str:
    return f"{receipts(group)}/{item_id}.json"


def shard(transform_id: str, name: str) -> str:
    return f"{SHARDS}/{transform_id[:12]}/{name}"


def refusal(attempt: str) -> str:
    """Where a remote worker says why it refused an item."""
    return f"{TEMPORARY}/{attempt}.txt"


def versions_in(names: Iterable[str]) -> list[int]:
    """The release numbers among the file names of `releases/`, ascending."""
    stems = (name.removesuffix(".json") for name in names if name.endswith(".json"))
    return sorted(int(stem) for stem in stems if stem.isascii() and stem.isdigit())
