"""Keeps the totals from one publish to the next. The file only saves time: without it, all profiles are read."""

import hashlib
import io
import json
import zipfile
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from shardline.formats import paths
from shardline.formats.transform import Tokens
from shardline.profiles.totals import Scope, Totals, Waiting, updated
from shardline.store import Store
from shardline.store.base import DamagedFileError

_HASH_BYTES = 32


def load_totals(store: Store, scope: Scope, parts: Iterable[str], *, save: bool) -> Totals:
    """The totals of the parts with these fingerprints. `save` is that of `profile_batches`."""
    wanted = Counter(parts)
    if stored := _read(store, scope):
        with suppress(DamagedFileError, pa.ArrowInvalid):  # a part that went may have lost its profile
            return updated(stored, store, wanted, save=save)
    return updated(Totals.empty(scope), store, wanted, save=save)


def save_totals(store: Store, totals: Totals) -> None:
    scope = totals.scope
    header = {
        "parts": totals.parts,
        "numbers": scope.numbers,
        "entries": scope.entries,
        "numbered": {name: [len(known.tokens), known.sha256] for name, known in scope.numbered.items()},
        "values": {name: waiting.values for name, waiting in totals.waiting.items()},
    }
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with zipfile.ZipFile(content := io.BytesIO(), "w") as members:
        members.writestr("header.json", json.dumps(header))
        members.writestr("figures", totals.figures.astype("<f8").tobytes())
        for index, name in enumerate(sorted(totals.waiting)):
            counts, sink = totals.waiting[name].counts, pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, counts.schema, options=options) as writer:
                writer.write_table(counts.combine_chunks())
            members.writestr(f"{index}.arrow", sink.getvalue())
    store.write(paths.TOTALS, hashlib.sha256(content.getbuffer()).digest() + content.getvalue())


def totalled_parts(store: Store) -> list[str] | None:
    """The fingerprints of the parts that the stored totals are of, if there are any."""
    members = _members(store)
    return json.loads(members.read("header.json"))["parts"] if members else None


def _members(store: Store) -> zipfile.ZipFile | None:
    """The file is a zip archive after its own hash. One that is damaged counts as missing."""
    stored = store.read(paths.TOTALS) if store.exists(paths.TOTALS) else b""
    sha256, content = stored[:_HASH_BYTES], stored[_HASH_BYTES:]
    return zipfile.ZipFile(io.BytesIO(content)) if hashlib.sha256(content).digest() == sha256 else None


def _read(store: Store, scope: Scope) -> Totals | None:
    """The stored totals, unless they are of other columns, or lack the counts of a token that has no id."""
    if (members := _members(store)) is None:
        return None
    with members:
        header = json.loads(members.read("header.json"))
        if (header["numbers"], header["entries"]) != (scope.numbers, scope.entries):
            return None
        numbered = {}
        for name, (count, sha256) in header["numbered"].items():
            known = scope.numbered[name]
            numbered[name] = known if count == len(known.tokens) else Tokens.of(known.tokens[:count])
            if numbered[name].sha256 != sha256:
                return None
        shape = (len(header["parts"]), *Totals.empty(scope).figures.shape[1:])
        figures = np.frombuffer(members.read("figures"), "<f8").reshape(shape)
        options = pa.ipc.IpcReadOptions(use_threads=False)
        waiting = {
            name: Waiting(pa.ipc.open_stream(members.read(f"{index}.arrow"), options=options).read_all(), values)
            for index, (name, values) in enumerate(sorted(header["values"].items()))
        }
    return Totals(replace(scope, numbered=numbered), header["parts"], figures, waiting).after_numbering(scope.numbered)
