"""Finds the files and folders whose names say which split they hold."""

import os
import re
from collections import defaultdict
from itertools import takewhile

from shardline.formats.manifest import SPLITS
from shardline.sources.listing import covers, normalize_path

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


def paths_for(files: list[str], path: str, names: list[str]) -> list[str]:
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
