"""The list of releases, and the comparison of any two."""

from dataclasses import dataclass

from shardline.audit.diff import DiffResult, compare_releases
from shardline.audit.loaded_release import LoadedRelease
from shardline.audit.releases import ListedRelease, listed_releases
from shardline.audit.report.features import FeatureCard, leading_cards, odd_partitions
from shardline.audit.report.page import render_page
from shardline.audit.report.paging import Paging, page_of
from shardline.audit.report.request import PageRequest, Tab
from shardline.dataset.dataset import Dataset
from shardline.formats.manifest import Manifest
from shardline.spec.windows import partitioning_of
from shardline.store.records import Run

_RELEASES_A_PAGE = 50


@dataclass(frozen=True)
class ReleasesContent:
    name: str
    versions: list[int]
    releases: list[tuple[ListedRelease, ListedRelease | None]]
    """Each with the one before it. The newest comes first."""
    runs: dict[str, Run]
    paging: Paging
    removed: int


@dataclass(frozen=True)
class ComparisonContent:
    name: str
    versions: list[int]
    earlier: Manifest
    manifest: Manifest
    changes: DiffResult
    features: list[FeatureCard]


def releases_page(dataset: Dataset, request: PageRequest, tab: Tab) -> str:
    versions = dataset.versions()
    stored = listed_releases(dataset, set(versions))
    pairs = list(zip(stored, [None, *stored], strict=False))[::-1]
    shown, paging = page_of(pairs, request.page, _RELEASES_A_PAGE)
    runs = dataset.catalog.history.runs(release.run for release, _ in shown)
    removed = max(versions, default=0) - len(versions)
    return render_page("releases", ReleasesContent(dataset.name, versions, shown, runs, paging, removed), tab)


def comparison_page(dataset: Dataset, one: Manifest, other: Manifest, tab: Tab) -> str:
    old, new = (LoadedRelease(dataset, manifest) for manifest in sorted((one, other), key=lambda m: m.version))
    changes = compare_releases(old, new, with_drift=False)
    partitioning = partitioning_of(dataset.catalog.history.spec_of(new.manifest))
    odd = odd_partitions([], (move for move in changes.moves if move.stands_out))
    features = leading_cards(new, list(odd), list(new.stagings.values()), odd, partitioning)
    content = ComparisonContent(dataset.name, dataset.versions(), old.manifest, new.manifest, changes, features)
    return render_page("compare", content, tab, partitioning)
