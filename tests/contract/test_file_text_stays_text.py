"""Text from the cluster file in haproxy's and keepalived's files, and in a real sh.

Neither daemon's syntax is quoted: the fields that reach them are kept to harmless characters instead.
"""

import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from keelwright.model.spec.backup import S3
from keelwright.model.state.snapshot import Facts
from keelwright.render.components import balancers, keepalived
from keelwright.render.components.backup_script import rclone_environment
from keelwright.render.context import RenderContext
from tests.contract.awkward import awkward_text, seeded
from tests.unit.samples import record

ORDINARY = {"name": "cp1", "address": "192.0.2.11", "vip": "192.0.2.10", "port": "8443", "interface": "eth1", "id": "7"}
# Anything else may begin a comment, a quote, a variable or a block in one of the three languages.
HARMLESS = re.compile(r"[-\w.]+", re.ASCII)
INTRUDERS = [*"\n\r\t #!\"'\\${}@~;,:/*<>`\x85\u2028é", "", "a", "0", "-", "_", "."]


def shape(**changed):
    """The files' lines, with each harmless word blanked."""
    written = ORDINARY | changed
    host = {"name": written["name"], "address": written["address"], "roles": ["control-plane", "etcd"]}
    endpoint = {"address": written["vip"], "port": written["port"], "interface": written["interface"]}
    render_context = RenderContext(record(hosts=[host], endpoint=endpoint | {"routerId": written["id"]}))
    (control_plane,) = render_context.control_planes
    components = (
        balancers.api_balancer(render_context, control_plane),
        balancers.etcd_balancer(render_context, control_plane),
        keepalived.keepalived(render_context, control_plane, Facts()),
    )
    text = "".join(file.content for each in components for file in each.files if not file.path.endswith(".crt"))
    assert all(value.lstrip("0") in text for value in written.values())
    return HARMLESS.sub("word", text)


@pytest.mark.parametrize("field", ORDINARY)
@seeded(60)
@given(intruder=st.sampled_from(INTRUDERS) | awkward_text, place=st.sampled_from([0, 1, 99]))
def test_a_field_is_refused_or_stays_one_word_for_haproxy_and_keepalived(field, intruder, place):
    try:
        changed = shape(**{field: ORDINARY[field][:place] + intruder + ORDINARY[field][place:]})
    except ValidationError:
        return
    assert changed == shape()


@seeded(60)
@given(awkward_text)
def test_any_secret_reaches_a_program_through_sh_unchanged(secret):
    s3 = S3(accessKeyId="id", secretAccessKey="secret").model_copy(update={"secret_access_key": secret})
    script = f"{rclone_environment(s3)}printenv RCLONE_S3_SECRET_ACCESS_KEY\n"
    assert (
        subprocess.run(["sh"], input=script.encode(), capture_output=True, check=True).stdout == f"{secret}\n".encode()
    )
