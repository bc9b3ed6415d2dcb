"""The wiring of `reconcile`: its passes over real hosts, its notifications and its metrics."""

from keelwright.cluster.reconcile.loop import one_pass, passes

__all__ = ["one_pass", "passes"]
