"""What the cluster's clients have been told. Every write of theirs is judged against it."""

from collections.abc import Collection
from typing import NamedTuple

from tests.simulation.etcd import EtcdCluster
from tests.simulation.failures import require


class ClientWrites(NamedTuple):
    # The token of the etcd cluster that took the last write, and that write's revision.
    store: str | None = None
    revision: int = 0
    # As `Contents.writes`.
    acknowledged: int = 0
    count: int = 0
    former_stores: frozenset[str] = frozenset()

    def after_a_write(self, reached: Collection[EtcdCluster]) -> "ClientWrites":
        """`reached`: the etcd clusters in which a client's write may land now."""
        require(len(reached) == 1, f"clients write to two stores: {[store.token for store in reached]}")
        (store,) = reached
        contents, acknowledged, former = store.contents, self.acknowledged, self.former_stores
        if self.store not in (None, store.token):
            if store.is_from_seed and store.token not in former:
                # To ask for a restore or a recovery is to give up what the seed lacks.
                acknowledged &= contents.writes
            former |= {self.store}
        require(contents.holds(acknowledged), "clients reach a store that has lost an acknowledged write")
        require(
            contents.revision >= self.revision, f"the revision goes back from {self.revision} to {contents.revision}"
        )
        write = 1 << self.count
        store.contents = contents._replace(revision=contents.revision + 1, writes=contents.writes | write)
        return ClientWrites(store.token, store.contents.revision, acknowledged | write, self.count + 1, former)
