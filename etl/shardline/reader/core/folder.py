"""A dataset's folder, on disk or in a bucket, and the release that a reference names in it."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardline.buckets import bucket_faults, filesystem, is_url
from shardline.errors import DataError, UsageError, suggest
from shardline.formats import paths
from shardline.formats.manifest import Manifest
from shardline.formats.transform import FittedTransform
from shardline.formats.values import dtype_of, element_of

_FORMS = "Give the dataset's folder, such as store/flights, store/flights@7 or store/flights@prod."


@dataclass(frozen=True)
class Folder:
    url: str

    @classmethod
    def at(cls, path: str) -> "Folder":
        return cls(path.rstrip("/") if is_url(path) else os.path.abspath(os.path.expanduser(path)))

    @property
    def remote(self) -> bool:
        return is_url(self.url)

    def url_of(self, path: str) -> str:
        return f"{self.url}/{path}"

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        url = self.url_of(path)
        try:
            if self.remote:
                with bucket_faults(url):
                    return filesystem(url).cat_file(url, **({} if stop is None else {"start": start, "end": stop}))
            with open(url, "rb", buffering=0) as file:
                file.seek(start)
                return file.read(-1 if stop is None else stop - start)
        except FileNotFoundError:
            raise _missing(url) from None

    def size(self, path: str) -> int:
        url = self.url_of(path)
        try:
            if self.remote:
                with bucket_faults(url):
                    return filesystem(url).size(url)
            return os.path.getsize(url)
        except FileNotFoundError:
            raise _missing(url) from None

    def files(self, path: str) -> list[str]:
        """All files below `path`, relative to it."""
        url = self.url_of(path)
        if not self.remote:
            return [file.relative_to(url).as_posix() for file in Path(url).rglob("*") if file.is_file()]
        prefix = url.partition("://")[2] + "/"
        try:
            with bucket_faults(url):
                return [name.removeprefix(prefix) for name in filesystem(url).find(url) if not name.endswith("/")]
        except FileNotFoundError:
            return []

    def versions(self) -> list[int]:
        return paths.versions_in(self.files(paths.RELEASES))

    def manifest(self, path: str) -> Manifest:
        return Manifest.loads(self.read(path), self.url_of(path))

    def release(self, version: int) -> Manifest:
        if version not in (versions := self.versions()):
            raise UsageError(f"{self.url} has no release {version}. Its newest is {max(versions, default=None)}.")
        return self.manifest(paths.manifest(version))

    def tagged(self, tag: str) -> int:
        tags = [name.removesuffix(".json") for name in self.files(paths.TAGS)]
        if tag not in tags:
            raise UsageError(f"{self.url} has no tag {tag!r}. {suggest(tag, tags)}")
        try:
            return int(json.loads(self.read(paths.tag(tag)))["version"])
        except (ValueError, KeyError, TypeError):
            raise DataError(f"{self.url_of(paths.tag(tag))} names no version. Tag the release again.") from None


def find_release(reference: str) -> tuple[Folder, Manifest, bool]:
    """The folder, the manifest, and whether the reference pins it."""
    reference = reference.removeprefix("file://")
    whole = Folder.at(reference)
    if (file := re.fullmatch(r"(.*)/releases/(\d+)\.json", whole.url)) is not None:
        return Folder(file[1]), Folder(file[1]).release(int(file[2])), True
    # A folder's own name may hold an @, so the whole reference is tried first.
    if versions := whole.versions():
        return whole, whole.manifest(paths.manifest(versions[-1])), False
    path, at, wanted = reference.rpartition("@")
    if not at or "/" in wanted:
        raise UsageError(f"{whole.url} holds no release. {_FORMS}")
    if not (folder := Folder.at(path)).versions():
        raise UsageError(f"{folder.url} holds no release. {_FORMS}")
    return folder, folder.release(int(wanted) if wanted.isdecimal() else folder.tagged(wanted)), True


def _missing(url: str) -> DataError:
    return DataError(f"{url} is missing. Copy the dataset's folder again, or open another release.")


# A feature's tokens, from the files beside the release's transform.


def fitted_transform(folder: Folder, manifest: Manifest) -> FittedTransform:
    path = f"{manifest.transform.path}/{paths.TRANSFORM_JSON}"
    return FittedTransform.loads(folder.read(path), folder.url_of(path))


def read_vocabulary(folder: Folder, manifest: Manifest, name: str) -> list[Any]:
    recipe = fitted_transform(folder, manifest).recipe
    if (vocabulary := recipe.numbered.get(name)) is None:
        raise UsageError(f"{name!r} has no `transform: vocabulary`. {suggest(name, recipe.numbered)}")
    tokens = json.loads(folder.read(f"{manifest.transform.path}/{vocabulary.file}"))
    is_text = dtype_of(element_of(recipe.columns[name]["type"])) == "string"
    return [*[None] * vocabulary.reserved, *(token if is_text or token is None else int(token) for token in tokens)]
