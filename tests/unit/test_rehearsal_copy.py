"""The cluster files and the record of a rehearsal's copy."""

from copy import deepcopy
from datetime import UTC, datetime
from functools import cache
from ipaddress import IPv4Network
from pathlib import Path

import pytest

from keelwright import config, pki
from keelwright.config.addon_files import read_addons
from keelwright.drill.rehearsal.change import Change
from keelwright.drill.rehearsal.copy_file import Copier
from keelwright.drill.rehearsal.sample import sample_of
from keelwright.drill.rehearsal.set_aside import Omissions
from keelwright.errors import RefusedError
from keelwright.model.state.dead_hosts import Substitution
from keelwright.model.state.record import Record, Stage
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan import presets
from keelwright.plan.operations.apply import ApplyRequest, desired_record
from keelwright.plan.recording import at_stage, bootstrap_record, with_journal
from keelwright.plan.request import Request
from keelwright.plan.substitutions import with_substitute
from tests.unit.cluster_files import whole

NOW, SUBNET = datetime(2026, 1, 1, tzinfo=UTC), IPv4Network("10.213.7.0/24")
WEBHOOKS_OFF = "MutatingAdmissionWebhook,ValidatingAdmissionWebhook"


@cache
def keys(owner):
    return pki.new_keys(NOW)


def loaded(file):
    spec = config.from_mappings([deepcopy(file)], Path()).spec
    return spec, read_addons(spec)


def recorded(file):
    spec, contents = loaded(file)
    addons = presets.resolved(spec, contents, Snapshot(NOW, {}), retry=False).groups
    record = bootstrap_record(Request(spec.model_copy(update={"addons": addons}), "run"), keys("production"))
    return Record.model_validate_json(at_stage(record, Stage.SETTLED).model_dump_json())


class Copied:
    def __init__(self, before, after=None, *, record=None, size=1):
        change, omitted = Change.of(record or recorded(before), *loaded(after or before)), Omissions()
        self.sample = sample_of(change.before, change.after, SUBNET, size)
        self.files = Copier("rehearsal-1", change, self.sample, omitted).files(keys("copy"), "uid")
        self.spec = self.files.after or self.files.before
        self.set_aside = {name for each in omitted.listed() for name in each.names}
        self.changes = {each.path: each.rehearsed for each in self.files.changes}
        self.text = self.files.record.model_dump_json() + self.spec.model_dump_json()

    @property
    def api_flags(self):
        return {
            name: values and ",".join(values) for name, values in self.spec.kubernetes.api_server.extra_args.items()
        }


def with_api_server(file=None, **settings):
    file = file or whole()
    file["kubernetes"]["apiServer"] = settings
    return file


def test_an_unchanged_file_is_a_restore_drill_on_a_valid_lab_file():
    copy = Copied(whole())
    assert (copy.files.after, copy.changes) == (None, {})
    assert [(host.name, host.stands_for) for host in copy.sample.hosts] == [
        *(("cp1", 1), ("cp2", 1), ("cp3", 1), ("w1", 2), ("w11", 4))
    ]
    written = copy.spec.model_dump(mode="json", exclude_defaults=True, exclude={"addons"})
    assert config.from_mappings([written], Path()).spec.provider.type == "lab"
    assert copy.api_flags == {"event-ttl": "2h", "v": "2", "disable-admission-plugins": WEBHOOKS_OFF}
    assert copy.spec.settings_for(copy.spec.host_named("w11")).kubelet.extra_args == {"v": ("4",)}
    assert copy.spec.settings_for(copy.spec.host_named("w1")).kubelet.config == {"maxPods": 200}


def test_nothing_of_the_copy_leads_to_production_or_opens_it():
    file = whole() | {"upgrade": {"beforeDrain": ["page ops"], "afterReady": ["page ops"], "batchSize": 2}}
    issuer = {"url": "https://login.example", "audiences": ["k8s"]}
    file["kubernetes"]["authentication"] = {
        "jwt": [{"issuer": issuer, "claimMappings": {"username": {"claim": "sub", "prefix": ""}}}]
    }
    file["network"]["dns"]["extraServers"] = "corp.example:53 {\n  forward . 192.0.2.53\n}"
    file["hosts"][3]["ssh"] = {"host": "w1.example"}
    file["pools"][0] |= {"modules": ["nvidia"], "ssh": {"jump": "gate.example"}}
    copy, own = Copied(file), keys("production")
    secrets = (own.leaf_seed, *(pair.private.split()[3] for pair in own.authorities.values()))
    names = (f"{each}.example" for each in ("login", "w1", "gate", "bastion", "mirror", "proxy"))
    for text in ("10.0.0.", "192.0.2.", "page ops", "kubectl", "/var/backups", "nvidia", "crun", "agent", *names):
        assert text not in copy.text
    assert [text for text in secrets if text in copy.text] == []
    assert copy.files.record.keys.encryption == own.encryption
    assert (copy.spec.backup.effective_schedule, copy.spec.upgrade.batch_size) == (None, 2)
    for addon in (addon for group in copy.spec.addons for addon in group.items):
        assert (addon.images, addon.wait, addon.hooks.install, addon.hooks.upgrade) == ((), False, False, False)
    assert copy.set_aside >= {
        *("staticPods", "httpProxy", "registries", "backup", "ssh", "sysctls", "verify.commands"),
        *("upgrade.beforeDrain", "kubernetes.authentication", "network.dns.upstreams", "pools[gpu].modules"),
    }


@pytest.mark.parametrize(
    ("flag", "value", "content"),
    [
        ("audit-webhook-config-file", "/etc/x/a", "{}"),
        ("oidc-issuer-url", "https://login.example", ""),
        ("etcd-servers-overrides", "/events#https://events.example:2379", ""),
        ("cloud-config", "/etc/x/a", "password = hunter2"),
        ("authorization-config", "/etc/x/a", "authorizers:\n- type: Webhook"),
        ("encryption-provider-config", "/etc/x/a", "providers:\n- kms: {name: vault}"),
        ("authentication-config", "/etc/x/a", "jwt: [{issuer: {url: 'https://login.example'}}]"),
        ("some-new-flag", "10.0.0.11:4317", ""),
        ("tls-cert-file", "/etc/x/a", "production's"),
        ("token-auth-file", "/etc/only/on/the/hosts", ""),
    ],
)
def test_a_flag_that_leads_outside_goes_with_its_file(flag, value, content):
    files = [{"path": "/etc/x/a", "content": content}] if content else []
    copy = Copied(with_api_server(extraArgs={flag: value}, files=files, env={"AWS_SECRET_ACCESS_KEY": "hunter2"}))
    assert (list(copy.api_flags), copy.spec.kubernetes.api_server.files) == (["disable-admission-plugins"], ())
    assert f"kubernetes.apiServer.extraArgs.{flag}" in copy.set_aside
    assert "hunter2" not in copy.text


def test_files_stay_if_a_flag_needs_them_also_through_a_volume_or_another_file():
    contents = {"admission": "# https://kubernetes.io\npath: psa.yaml", "psa.yaml": "{}", "unused": "echo hello"}
    copy = Copied(
        with_api_server(
            extraArgs={"admission-control-config-file": "/seen/admission", "audit-log-path": "/var/log/audit/log"},
            files=[{"path": f"/etc/x/{name}", "content": content} for name, content in contents.items()],
            volumes=[{"hostPath": "/etc/x", "mountPath": "/seen"}, {"hostPath": "/var/log/audit"}],
        )
    )
    server = copy.spec.kubernetes.api_server
    assert [each.path for each in server.files] == ["/etc/x/admission", "/etc/x/psa.yaml"]
    assert [each.host_path for each in server.volumes] == ["/etc/x"]
    assert list(copy.api_flags) == ["admission-control-config-file", "disable-admission-plugins"]


def test_no_change_can_switch_the_guard_off_or_bring_a_static_pod():
    after = with_api_server(
        extraArgs={
            "disable-admission-plugins": ["ServiceAccount, ValidatingAdmissionPolicy"],
            "enable-admission-plugins": "NodeRestriction,ValidatingAdmissionWebhook,ImagePolicyWebhook",
            "runtime-config": "api/all=false,admissionregistration.k8s.io/v1=false,batch/v1=true",
            "admission-control": "AlwaysAdmit",
            "admission-control-config-file": "/etc/admission.yaml",
            "authorization-mode": "Node,Webhook,RBAC",
            "authorization-webhook-config-file": "/etc/webhook.yaml",
        }
    )
    after["pools"][1]["kubelet"] = {
        "extraArgs": {"pod-manifest-path": "/etc/pods", "config-dir": "/etc/more"},
        "config": {"staticPodPath": "/etc/pods"},
        "files": [{"path": "/etc/pods/a.yaml", "content": "kind: Pod"}],
    }
    copy = Copied(whole(), after)
    assert copy.api_flags == {
        "disable-admission-plugins": f"ServiceAccount,{WEBHOOKS_OFF}",
        "enable-admission-plugins": "NodeRestriction",
        "runtime-config": "batch/v1=true",
        "admission-control-config-file": "/etc/admission.yaml",
        "authorization-mode": "Node,RBAC",
    }
    assert "/etc/pods" not in copy.text
    assert "/etc/more" not in copy.text


def test_a_mistake_reaches_the_copy_and_a_change_that_cannot_is_marked():
    after = whole() | {"sysctls": {"vm.swappiness": 2}}
    after["kubernetes"]["scheduler"] = {"extraArgs": {"no-such-flag": 1, "config": "/etc/forgotten"}}
    copy = Copied(whole(), after)
    assert copy.spec.kubernetes.scheduler.extra_args.keys() == {"no-such-flag", "config"}
    assert copy.changes == {
        "kubernetes.scheduler.extraArgs.config": True,
        "kubernetes.scheduler.extraArgs.no-such-flag": True,
        "sysctls.vm.swappiness": False,
    }
    assert Copied(whole(), whole() | {"sysctls": {}}).files.after is None


def test_the_sample_has_a_host_of_each_edit_and_a_renamed_one_keeps_its_address():
    after = whole()
    after["hosts"][4]["name"] = "gpu2"
    after["hosts"][5]["name"] = "w[11-12]"
    after["hosts"].append({"name": "new[1-3]", "address": "10.0.0.51", "roles": ["worker"]})
    copy = Copied(whole(), after)
    workers = {host.name: host.stands_for for host in copy.sample.hosts[3:]}
    assert workers == {"w1": 1, "w2": 1, "w11": 2, "w13": 2, "new1": 3}
    assert copy.spec.host_named("gpu2").address == copy.files.before.host_named("w2").address
    assert (copy.changes["hosts[w13]"], copy.changes["hosts[w14]"]) == (True, False)
    assert [host.stands_for for host in Copied(whole(), size=3).sample.hosts[3:]] == [1, 1, 2, 1, 1]


def test_a_flag_whose_new_value_is_set_aside_does_not_count_as_rehearsed():
    before, after = (with_api_server(extraArgs={"sink": each}) for each in ("none", "https://sink.example"))
    assert Copied(before, after).changes == {"kubernetes.apiServer.extraArgs.sink": False}


def test_a_spare_is_in_the_copy_only_once_it_serves():
    idle, serving = whole(), whole()
    idle["hosts"].append({"name": "s1", "address": "10.0.0.90", "roles": ["worker"], "spare": True})
    serving["hosts"].append({"name": "s1", "address": "10.0.0.90", "roles": ["worker"]})
    files = Copied(idle, serving).files
    assert (files.before.spares, files.before.host_named("s1")) == ((), None)
    assert files.after.host_named("s1").address in SUBNET

    record = recorded(idle)
    dead = record.spec.host_named("w2")
    swapped = record.model_copy(update={"spec": with_substitute(record.spec, dead, "s1")})
    copy = Copied(
        idle, record=with_journal(swapped, substitutions=(Substitution.model_construct(host=dead, spare="s1"),))
    )
    assert (copy.changes, copy.files.after, "s1" in copy.sample.addresses) == ({}, None, True)


def test_kube_proxy_stands_in_for_its_replacement():
    file = whole()
    file["kubernetes"]["proxy"] = {"enabled": False, "replacedBy": "kube-router"}
    assert Copied(file).spec.kubernetes.proxy.enabled


def test_an_external_etcd_and_a_pod_network_are_replaced_by_the_labs_own():
    file = whole() | {"etcd": {"external": {"endpoints": ["http://etcd.example:2379"]}}}
    file["network"] |= {"cni": "none"}
    file["kubernetes"]["proxy"] = {"enabled": False}
    file["endpoint"] = {"mode": "external", "address": "lb.example"}
    for host in file["hosts"][:3]:
        host["roles"] = ["control-plane"]
    copy = Copied(file)
    assert (copy.files.after, len(copy.spec.etcd_hosts), copy.spec.vip) == (None, 3, "10.213.7.10")
    assert (copy.spec.network.cni, copy.spec.kubernetes.proxy.enabled) == ("builtin", True)
    assert "etcd.example" not in copy.text
    assert "lb.example" not in copy.text


def test_the_backup_that_an_upgrade_took_starts_at_the_old_version():
    old, new = (whole() | {"addons": [], "kubernetes": {"version": each}} for each in ("1.33.4", "1.34.3"))
    record = recorded(old)
    upgrading = desired_record(
        ApplyRequest(loaded(new)[0].model_copy(update={"addons": record.spec.addons}), "run"), record
    )
    copy = Copied(old, new, record=upgrading)
    assert (copy.files.before.kubernetes.version, copy.spec.kubernetes.version) == ("1.33.4", "1.34.3")
    assert copy.changes["kubernetes.version"] is True


def test_what_apply_refuses_is_refused_before_any_host_boots():
    after = whole()
    after["network"]["services"] = "10.97.0.0/16"
    with pytest.raises(RefusedError, match=r"network\.services"):
        Copied(whole(), after)


def test_a_bad_flag_that_the_copy_would_set_aside_is_refused():
    with pytest.raises(RefusedError, match=r"cloud-provider: .* would not start"):
        Copied(whole(), with_api_server(extraArgs={"cloud-provider": "aws"}))
