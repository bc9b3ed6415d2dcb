"""Which steps the lab tests have carried out, so that `make test` fails when a handler has no real run."""

import re

from keelwright.execute import HANDLERS

SEEN = set()
# A lab has no cloud, no chart and no etcd 3.6. These run in contract tests, against real servers or a cloud's stand-in.
IN_CONTRACT_TESTS = {
    *("apply-addon", "record-addon", "remove-addon", "prune-addon-copies"),
    *("reconcile-cloud", "clear-cloud"),
    "check-v2-store",
    # In a lab these come only once Kubernetes has given a Node up, which takes most of a minute.
    *("power-cycle", "release-pods"),
}


def note(progress):
    SEEN.update(re.findall(r"^\[ *[\d.]+ s\] (?:\S+: )?([a-z0-9-]+)(?: .*)?: done \(", progress, re.MULTILINE))


def never_run():
    return sorted({step.action for step in HANDLERS} - SEEN - IN_CONTRACT_TESTS)
