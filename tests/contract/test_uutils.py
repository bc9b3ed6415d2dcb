"""A sample of the tests of each host script, again with the coreutils of uutils. COREUTILS=uutils runs them all so."""

# ruff: noqa: F401

import pytest

from tests.contract.test_backups import (
    binaries,
    control_plane,
    etcd,
    test_a_control_plane_nodes_backup_opens_with_plain_tools_and_in_python,
    test_backups_whose_stamps_have_nine_digits_are_listed_and_pruned,
)
from tests.contract.test_bundle_delivery import (
    server,
    sound,
    test_a_control_plane_node_reads_a_served_bundle_once_and_then_takes_a_range,
    test_a_host_gets_one_member_of_a_local_bundle,
)
from tests.contract.test_cluster_dns import test_a_change_is_followed_and_a_gap_is_bridged
from tests.contract.test_host_files import (
    run,
    test_a_data_folder_that_is_a_mount_point_is_emptied_and_stays,
    test_a_link_to_a_folder_is_switched_and_nothing_lands_inside,
    test_a_rewrite_deletes_what_left_and_lists_all_that_stays,
)
from tests.contract.test_lock import (
    test_a_script_does_nothing_after_its_release_nor_under_the_next_holder,
    test_a_second_run_is_refused_and_told_who_holds_the_lock,
)
from tests.contract.test_observe_host import (
    booted,
    test_a_process_is_found_behind_one_that_does_not_run,
    test_an_inspection_measures_the_disk_and_leaves_nothing,
    test_the_script_finds_what_our_scripts_wrote,
)


@pytest.fixture(autouse=True)
def _with_uutils(monkeypatch):
    monkeypatch.setenv("COREUTILS", "uutils")


def test_the_hosts_of_these_tests_do_not_have_gnus(host):
    assert "GNU" not in host.run("date --version; mv --version")
