"""Scripts as they reach a host, once their templates have been filled in and put together."""

import shutil
import subprocess
import sysconfig

import pytest
from pyrage import x25519

from keelwright.model import paths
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
