"""A user's file, with the modules beside it that it imports: the code that a transform is fitted with."""

import ast
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import cache_from_source, resolve_name
from pathlib import Path


def source_files(file: Path) -> dict[str, bytes]:
    """Their sources, by path from the file's folder. Import statements decide, so nothing has to be run."""
    sources, waiting = dict[str, bytes](), [Path(file.name)]
    while waiting:
        if (path := waiting.pop()).as_posix() not in sources:
            source = sources[path.as_posix()] = (file.parent / path).read_bytes()
            for name in _imported_names(source, package=".".join(path.parent.parts)):
                stem = Path(*name.split("."))
                waiting += [
                    one for one in (stem.with_suffix(".py"), stem / "__init__.py") if (file.parent / one).is_file()
                ]
    return sources


def unload_modules(file: Path) -> None:
    """Has the next import read those modules anew, since this process may have loaded them before an edit."""
    for path in map(Path, source_files(file)):
        name = ".".join(path.with_suffix("").parts).removesuffix(".__init__")
        origin = getattr(sys.modules.get(name), "__file__", None)
        if origin and Path(origin).resolve() == (file.parent / path).resolve():
            del sys.modules[name]
        with suppress(OSError):  # Python takes bytecode for current if the size and the second are the same
            os.remove(cache_from_source(str(file.parent / path)))


@contextmanager
def forgetting_modules(folder: Path) -> Iterator[None]:
    """Unloads the modules that the block imports from a folder, since the next job may bring other code."""
    before = set(sys.modules)
    try:
        yield
    finally:
        for name in set(sys.modules) - before:
            top = folder / name.partition(".")[0]
            if top.is_dir() or top.with_suffix(".py").is_file():
                del sys.modules[name]


def _imported_names(source: bytes, package: str) -> set[str]:
    """Every dotted name that the source's import statements may load as a module, parent packages included."""
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):  # running it tells the user where
        return set()
    names = []
    for node in nodes:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import outside a package
                module = resolve_name("." * node.level + (node.module or ""), package)
                names += [f"{module}.{alias.name}" for alias in node.names]
    return {name.rsplit(".", cut)[0] for name in names for cut in range(name.count(".") + 1)}
