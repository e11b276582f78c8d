"""A set of work items. Each leaves a receipt in the store, and only receipts say what is done."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from shardline.formats import paths
from shardline.runtime import import_heavy
from shardline.store import Store


@dataclass(frozen=True)
class Job:
    """What a worker needs besides an item. It is pickled, so it names its function."""

    store: Store
    function: str
    """`module:name` of a function from store and payload to receipt. It must be safe to run twice."""
    group: str
    setup: bytes | None = None
    """What all items share. If there is any, it is the function's third argument."""

    def work(self, item_id: str, payload: str) -> bytes:
        """Runs an item, and returns the receipt that it stored."""
        module, name = self.function.split(":")
        function = getattr(import_heavy(module), name)
        return self.sign(item_id, function(self.store, payload, *filter(None, [self.setup])))

    def sign(self, item_id: str, receipt: str) -> bytes:
        self.store.write(paths.receipt(self.group, item_id), content := receipt.encode())
        return content

    def done(self, item_ids: Collection[str]) -> set[str]:
        if len(item_ids) <= 16:  # a night's few items need no listing of all history
            return {item for item in item_ids if self.store.exists(paths.receipt(self.group, item))}
        names = self.store.names(paths.receipts(self.group))
        return {name.removesuffix(".json") for name in names}.intersection(item_ids)

    def receipts(self, item_ids: Collection[str]) -> Iterator[tuple[str, bytes]]:
        return zip(item_ids, self.store.read_all(paths.receipt(self.group, item) for item in item_ids), strict=True)

    def withdraw(self, item_id: str) -> None:
        self.store.delete([paths.receipt(self.group, item_id)])
