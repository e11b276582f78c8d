"""What can be told of OpenLineage without its client: whether it is set up, and how it names a folder."""

import os

DatasetName = tuple[str, str]
"""A dataset's namespace and name, by OpenLineage's naming rules."""


def is_configured() -> bool:
    """Whether events have somewhere to go. The client is not asked: it is slow to import, and would print them."""
    if os.environ.get("OPENLINEAGE_DISABLED", "").strip().lower() == "true":
        return False
    prefixes = ("OPENLINEAGE_URL", "OPENLINEAGE_CONFIG", "OPENLINEAGE__TRANSPORT")
    files = ("openlineage.yml", "~/.openlineage/openlineage.yml")
    return any(name.startswith(prefixes) and value for name, value in os.environ.items()) or any(
        os.path.isfile(os.path.expanduser(file)) for file in files
    )


def path_name(path: str) -> DatasetName:
    scheme, remote, rest = path.partition("://")
    if not remote:
        return "file", os.path.abspath(path)
    bucket, _, key = rest.partition("/")
    return f"{scheme}://{bucket}", key or "/"
