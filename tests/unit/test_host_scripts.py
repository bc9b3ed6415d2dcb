"""Scripts as they reach a host, once their templates have been filled in and put together."""

import json
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
from pyrage import x25519

from keelwright import hostscripts
from keelwright.model import paths
from keelwright.model.state.upgrades import Hop, Upgrade
from keelwright.render.components.backup import backup_now_script
from keelwright.render.components.backup_script import streaming_script
from keelwright.render.context import RenderContext
from tests.unit.samples import record

SHELLCHECK = shutil.which("shellcheck", path=sysconfig.get_path("scripts"))
BUCKET = {
    "to": "s3://bucket/prod",
    "s3": {"accessKeyId": "id", "secretAccessKey": "secret"},
    "recipients": [str(x25519.Identity.generate().to_public())],
}


@pytest.mark.parametrize(
    ("render", "settings"), [(backup_now_script, {}), (backup_now_script, BUCKET), (streaming_script, {})]
)
def test_a_backup_script_sets_every_variable_that_its_parts_read(render, settings):
    context = RenderContext(record(backup=settings))
    # Only backups in the default folder are bounded, so the script for a bucket never gets to read $folder.
    script = "folder=\n" + render(context, context.control_planes[0])
    command = [SHELLCHECK, "--shell=sh", "--include=SC2154", "-"]
    checked = subprocess.run(command, input=script, text=True, capture_output=True)
    assert checked.returncode == 0, checked.stdout


def test_a_backup_leaves_as_much_disk_free_as_any_other_step():
    context = RenderContext(record())
    assert f"needed=$(($2 + {paths.SPARE_BYTES}))" in backup_now_script(context, context.control_planes[0])


def split_record(body: str, folder: Path) -> tuple[str, object]:
    """The Kubernetes version and the cluster file that a backup gets from this record."""
    (function,) = re.findall(r"(?ms)^split_record\(\).*?^}$", hostscripts.script("backup/take.sh"))
    (folder / "record").write_text(f"header\n{body}\n")
    version = subprocess.check_output(["sh", "-ec", f"{function}\nLC_ALL=C split_record"], cwd=folder, text=True)
    return version.strip(), json.loads((folder / "cluster.yaml").read_text())


ETCD_HOP = Hop(subject="etcd", old="3.5.16", new="3.6.4")
HOPS = tuple(
    Hop(subject="kubernetes", old=old, new=new, dependencies={"runc": "1.3.0"})
    for old, new in (("1.32.1", "1.33.2"), ("1.33.2", "1.34.3"))
)


@pytest.mark.parametrize("order", [list, reversed, sorted])
@pytest.mark.parametrize(("hops", "version"), [((), "1.34.3"), ((ETCD_HOP,), "1.34.3"), ((ETCD_HOP, *HOPS), "1.32.1")])
def test_a_backup_reads_the_record_whatever_the_order_of_its_fields(tmp_path, order, hops, version):
    lookalike = {"spec": {"kubernetes": {"version": "0"}}, "subject": "kubernetes", "old": ['"{}:[],é\\', ":", {}]}
    made = record(kubernetes={"version": "1.34.3", "kubelet": {"config": lookalike}})
    upgrade = Upgrade(hops=hops, before=record().spec, after=made.spec) if hops else None
    made = made.model_copy(update={"journal": made.journal.model_copy(update={"upgrade": upgrade})})
    fields = json.loads(made.model_dump_json(), object_pairs_hook=lambda pairs: dict(order(pairs)))
    body = json.dumps(fields, separators=(",", ":"), ensure_ascii=False)
    assert split_record(body, tmp_path) == (version, fields["spec"])


def test_a_backup_reads_a_record_of_the_first_release(tmp_path):
    body = (Path(__file__).parent / "frozen/0.1.0/record").read_text().splitlines()[1]
    spec = json.loads(body)["spec"]
    assert split_record(body, tmp_path) == (spec["kubernetes"]["version"], spec)
