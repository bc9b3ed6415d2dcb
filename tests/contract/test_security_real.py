"""Login, the CIS profile and monitoring, on the real control plane with what Keelwright renders for them."""

import asyncio
import base64
import json
import re
import shutil
import ssl
import subprocess
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest

from keelwright import pki
from keelwright.clients.kube import KubeClient
from keelwright.cluster.monitoring import prometheus_files, write_files
from keelwright.model import paths, ports
from keelwright.model.certificates import Leaf, ca_path
from keelwright.model.reports.repairs import Hold, ReconcileReport
from keelwright.model.services import API_SERVER, CONTROLLER_MANAGER, ETCD, ETCD_BALANCER, METRICS, SCHEDULER
from keelwright.model.spec.login import Issuer
from keelwright.model.state.backups import LAST_BACKUP
from keelwright.model.state.record import Trust
from keelwright.model.state.repair_notes import Mark, Notes
from keelwright.model.state.snapshot import Facts
from keelwright.render import reconciler
from keelwright.render.components import metrics
from keelwright.render.components.apiserver import ENCRYPTED_PREFIX, ETCD_CLIENT
from keelwright.render.context import RenderContext
from keelwright.render.hosts import components
from keelwright.verify.context import UnmetError
from keelwright.verify.login import require_keys
from tests.contract.bare_processes import ADMIN, API_PORT, HOST, LOOPBACK, BareControlPlane, rendered
from tests.contract.company_servers import (
    Authority,
    knowing_only,
    running_issuer,
    running_proxy,
    serving,
)
from tests.contract.debian_programs import binary
from tests.contract.ports import free_port
from tests.lab.harness import eventually
from tests.unit import samples

ALONE = f"--initial-cluster=cp1=https://{LOOPBACK}:{ports.ETCD_PEER}"
DEFAULT = "/api/v1/namespaces/default"
KUBELET = Leaf("kubelet-client", Trust.KUBERNETES, "system:node:w1", ("system:nodes",))
BEHIND_THE_PROXY = "login.company.test"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("m")
    control_plane, own, trusted = BareControlPlane(folder), Authority(), Authority()
    with ExitStack() as stack:
        direct = stack.enter_context(running_issuer(folder, own))
        proxied = stack.enter_context(running_issuer(folder, trusted, name=BEHIND_THE_PROXY))
        untrusted = stack.enter_context(running_issuer(folder, Authority()))
        proxy = stack.enter_context(running_proxy(folder, {BEHIND_THE_PROXY: LOOPBACK}))
        strict = direct.entry(certificateAuthority=own.pem) | {
            "claimValidationRules": [{"claim": "hd", "requiredValue": "example.com"}],
            "userValidationRules": [{"expression": "user.username != 'oidc:root'"}],
        }
        jwt = [strict, proxied.entry(), untrusted.entry()]
        control_plane.ports[7444] = free_port()
        record = samples.record(
            hosts=[HOST],
            kubernetes={"version": "1.34.3", "profile": "cis", "authentication": {"jwt": jwt}},
            trust=[trusted.pem],
            httpProxy={"https": proxy.url},
            monitoring={"enabled": True},
        )
        parts = {each.name: each for each in components(RenderContext(record), record.spec.hosts[0], Facts())}
        stack.enter_context(control_plane.running(parts[ETCD], ALONE, "--unsafe-no-fsync"))
        on_loopback = (f"--secure-port={control_plane.ports[API_PORT]}", "--endpoint-reconciler-type=none")
        stack.enter_context(
            control_plane.running(parts[API_SERVER], *on_loopback, start=knowing_only(folder / "etc", {}))
        )
        api = stack.enter_context(control_plane.client())
        eventually(lambda: api.get(DEFAULT).is_success, "the default namespace is there")
        issuers = SimpleNamespace(direct=direct, proxied=proxied, untrusted=untrusted)
        yield SimpleNamespace(
            folder=folder,
            control_plane=control_plane,
            api=api,
            issuers=issuers,
            proxy=proxy,
            parts=parts,
            record=record,
        )
    shutil.rmtree(folder / "programs")


def tls(site, leaf=None, trust=Trust.KUBERNETES):
    context = ssl.create_default_context(cafile=site.control_plane.moved(ca_path(trust)))
    if leaf:
        site.control_plane.write_leaf(leaf)
        context.load_cert_chain(
            site.control_plane.moved(leaf.certificate_path), site.control_plane.moved(leaf.key_path)
        )
    return context


def ask(site, port, path, context, method="GET", **more):
    url = f"https://{LOOPBACK}:{site.control_plane.ports[port]}{path}"
    return httpx2.request(method, url, verify=context, trust_env=False, timeout=30, **more)


def who_has(site, token):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    path, headers = "/apis/authentication.k8s.io/v1/selfsubjectreviews", {"Authorization": f"Bearer {token}"}
    answer = ask(site, API_PORT, path, tls(site), "POST", json=review, headers=headers)
    return answer.json()["status"]["userInfo"] if answer.is_success else None


def test_a_token_logs_in_only_if_it_keeps_every_rule(site):
    token, good = site.issuers.direct.token, {"sub": "ada", "hd": "example.com", "teams": ["dev"]}
    user = eventually(lambda: who_has(site, token(**good)), "the issuer is known", 30)
    assert (user["username"], user["groups"][0]) == ("oidc:ada", "oidc:dev")
    for change in ({"hd": "example.org"}, {"sub": "root"}, {"aud": "another"}, {"exp": int(time.time()) - 60}):
        assert who_has(site, token(**good | change)) is None, change


def test_an_issuer_is_reached_through_the_proxy_and_trusted_by_trust(site):
    user = eventually(lambda: who_has(site, site.issuers.proxied.token(sub="bob")), "the issuer is known", 30)
    assert user["username"] == "oidc:bob" and site.proxy.tunnels_to(BEHIND_THE_PROXY)


def test_the_gate_tells_an_issuer_that_works_from_one_that_does_not(site):
    async def check(issuer):
        client = KubeClient("cp1", f"https://{LOOPBACK}:{site.control_plane.ports[API_PORT]}", tls(site, ADMIN))
        try:
            await require_keys(client, Issuer(url=issuer.url, audiences=["kubernetes"]))
        finally:
            await client.close()

    eventually(lambda: who_has(site, site.issuers.proxied.token(sub="bob")), "the issuer is known", 30)
    asyncio.run(check(site.issuers.proxied))
    with pytest.raises(UnmetError, match=f"cannot check tokens of {site.issuers.untrusted.url} .*not initialized"):
        asyncio.run(check(site.issuers.untrusted))


def test_a_server_does_not_start_with_an_expression_that_does_not_compile(site, tmp_path):
    entry = site.issuers.direct.entry() | {"userValidationRules": [{"expression": "user.nothing =="}]}
    server = rendered(API_SERVER, kubernetes={"version": "1.34.3", "authentication": {"jwt": [entry]}})
    (tmp_path / "programs").symlink_to(site.folder / "programs")
    control_plane = BareControlPlane(tmp_path)
    with (
        pytest.raises(AssertionError, match=r"userValidationRules\[0\].expression"),
        control_plane.running(
            server, f"--secure-port={control_plane.ports[API_PORT]}", "--endpoint-reconciler-type=none"
        ),
    ):
        pass


def test_anonymous_requests_get_only_the_health_paths(site):
    open_paths = ["/healthz", "/livez", "/readyz"]
    listed = site.api.get("/").json()["paths"]
    context = tls(site)
    codes = {path: ask(site, API_PORT, path, context).status_code for path in ("/", f"{DEFAULT}/secrets", *listed)}
    assert len(codes) > 100
    assert {path: code for path, code in codes.items() if code != 401} == dict.fromkeys(open_paths, 200)


def test_a_kubelet_reads_the_secrets_of_its_own_pods_and_no_others(site):
    site.api.post(f"{DEFAULT}/serviceaccounts", json={"metadata": {"name": "runner"}}).raise_for_status()
    for node in ("w1", "w2"):
        site.api.post(f"{DEFAULT}/secrets", json={"metadata": {"name": node}}).raise_for_status()
        container = {"name": "c", "image": "i", "envFrom": [{"secretRef": {"name": node}}]}
        pod = {"nodeName": node, "serviceAccountName": "runner", "containers": [container]}
        site.api.post(f"{DEFAULT}/pods", json={"metadata": {"name": node}, "spec": pod}).raise_for_status()
    with site.control_plane.client(leaf=KUBELET) as kubelet:
        eventually(lambda: kubelet.get(f"{DEFAULT}/secrets/w1").is_success, "it may read its own")
        assert [kubelet.get(f"{DEFAULT}/secrets{name}").status_code for name in ("/w2", "")] == [403, 403]


def test_etcd_holds_ciphertext_and_answers_no_kubelet(site):
    plain = "only-the-api-server-knows"
    secret = {"metadata": {"name": "hidden"}, "stringData": {"a": plain}}
    site.api.post(f"{DEFAULT}/secrets", json=secret).raise_for_status()
    query = {"key": base64.b64encode(b"/registry/secrets/default/hidden").decode()}

    def read_as(leaf):
        return ask(site, ports.ETCD_CLIENT, "/v3/kv/range", tls(site, leaf, Trust.ETCD), "POST", json=query)

    stored = base64.b64decode(read_as(ETCD_CLIENT).json()["kvs"][0]["value"])
    assert stored.startswith(ENCRYPTED_PREFIX) and plain.encode() not in stored
    with pytest.raises(httpx2.TransportError):
        read_as(KUBELET)


def test_the_profile_refuses_external_addresses_weak_ciphers_and_floods_of_events(site):
    service = {"metadata": {"name": "s"}, "spec": {"ports": [{"port": 80}], "externalIPs": ["192.0.2.9"]}}
    assert "external IPs is denied" in site.api.post(f"{DEFAULT}/services", json=service).text

    def with_cipher(name):
        context = tls(site)
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers(name)
        return ask(site, API_PORT, "/livez", context)

    assert with_cipher("ECDHE-ECDSA-AES128-GCM-SHA256").is_success
    with pytest.raises(httpx2.ConnectError, match="HANDSHAKE_FAILURE"):
        with_cipher("ECDHE-ECDSA-AES128-SHA")

    event = {"metadata": {"generateName": "e"}, "involvedObject": {"namespace": "default"}}
    site.api.post(f"{DEFAULT}/events", json=event).raise_for_status()
    assert re.search(r'admission_duration_seconds_count\{name="EventRateLimit"', site.api.get("/metrics").text)


@pytest.fixture(scope="module")
def gateway(site):
    """With the controllers and a balancer behind it, and in systemd's place its program for sockets."""
    control_plane, run = site.control_plane, site.folder / "run"
    run.mkdir()

    def moved(text):
        return re.sub(r"/run/keelwright-([-a-z]+)[/.]", rf"{run}/\1.", control_plane.moved(text))

    with ExitStack() as stack:
        for name, port in ((CONTROLLER_MANAGER, ports.CONTROLLER_MANAGER), (SCHEDULER, ports.SCHEDULER)):
            idle = ["--controllers=namespace"] if name == CONTROLLER_MANAGER else []
            stack.enter_context(
                control_plane.running(site.parts[name], f"--secure-port={control_plane.ports[port]}", *idle)
            )
        for name in (ETCD_BALANCER, METRICS):
            part = site.parts[name]
            for file in part.files:
                # The API server of these tests has etcd's own port for the balancer's.
                text = file.content.replace(f"bind {LOOPBACK}:{ports.ETCD_BALANCER}", f"bind {run}/clients")
                control_plane.write(file.path, moved(text))
            for leaf in part.leaves:
                control_plane.write_leaf(leaf)
            command = [binary("haproxy"), "-db", "-f", control_plane.moved(paths.config(name, "haproxy.cfg"))]
            health = moved(paths.balancer_socket(name, "health"))
            stack.enter_context(serving(command, control_plane.log_of(part), health, None))
        listed = [ca_path(Trust.ETCD), site.parts[METRICS].leaves[0].key_path, f"{paths.PKI}/sa.pub"]
        control_plane.write(paths.manifest(METRICS), control_plane.moved("\n".join(listed)))
        socket = moved(metrics.REPORTER_SOCKET)
        command = ["systemd-socket-activate", "--accept", "--inetd", "-l", socket, "sh", moved(metrics.REPORT_SCRIPT)]
        stack.enter_context(serving(command, site.folder / "reporter.log", socket, None))
        exported = site.folder / "prometheus"
        write_files(exported, prometheus_files(site.record, timedelta(days=1)))
        context = tls(site)
        context.load_cert_chain(exported / "client.crt", exported / "client.key")
        yield SimpleNamespace(exported=exported, scraper=context)


def test_only_the_monitoring_group_reads_and_only_metrics(site, gateway):
    assert ask(site, 7444, "/metrics/etcd", gateway.scraper).is_success
    for leaf in (KUBELET, ADMIN):
        assert ask(site, 7444, "/metrics/etcd", tls(site, leaf)).status_code == 403
    for stranger in (None, Leaf("stranger", Trust.ETCD, "prometheus", ("system:monitoring",))):
        with pytest.raises(httpx2.TransportError):
            ask(site, 7444, "/metrics/etcd", tls(site, stranger))
    assert ask(site, 7444, "/metrics/etcd", gateway.scraper, "POST").status_code == 403
    for path in ("/", "/health", "/metrics/kube-apiserver/api"):
        assert ask(site, 7444, path, gateway.scraper).status_code == 404
    assert ask(site, API_PORT, f"{DEFAULT}/secrets", gateway.scraper).status_code == 403


def test_a_host_reports_its_certificates_and_its_last_backup(site, gateway):
    def report():
        text = ask(site, 7444, "/metrics/host", gateway.scraper).raise_for_status().text
        subprocess.run([binary("promtool"), "check", "metrics"], input=text, text=True, check=True)
        return {name: int(value) for name, value in re.findall(r"^keelwright_(\S+) (\d+)$", text, re.MULTILINE)}

    keys = site.record.keys
    expiries = {
        "etcd/ca.crt": pki.expiry_of(keys.authorities[Trust.ETCD].public),
        "metrics.pem": keys.leaves_valid_until,
    }
    expected = {
        f'certificate_expiry_timestamp_seconds{{file="{name}"}}': at.timestamp() for name, at in expiries.items()
    }
    expected |= {"backup_last_success_timestamp_seconds": 0, "backup_failing": 0, "backup_scheduled": 1}
    assert report() == expected
    good, failure = {"time": "2030-01-01T00:00:07.250Z", "location": "x"}, {"time": "2030-01-02T00:00:00Z", "cause": ""}
    site.control_plane.write(
        LAST_BACKUP, f'{{"format": 1,\n"good": {json.dumps(good)},\n"failure": {json.dumps(failure)}}}\n'
    )
    assert report() == expected | {"backup_last_success_timestamp_seconds": 1893456007, "backup_failing": 1}


def test_prometheus_scrapes_every_metric_that_the_alerts_use(site, gateway):
    config, port = gateway.exported / "prometheus.yaml", free_port()
    subprocess.run([binary("promtool"), "check", "config", config], check=True, capture_output=True)
    report = ReconcileReport("prod", now := datetime.now(UTC), "held", holds=(Hold("gave-up", ""),))
    notes = Notes({"tries:repair:w1": Mark(3), "total:repair:failed": Mark(3)})
    published = reconciler.metrics(report, notes, 60, now, with_cluster=False)
    subprocess.run([binary("promtool"), "check", "metrics"], input=published, text=True, check=True)
    script, moved = Path(site.control_plane.moved(metrics.REPORT_SCRIPT)), site.folder / "reconcile.prom"
    script.write_text(script.read_text().replace(paths.REPAIR_METRICS, str(moved)))
    moved.write_text(published)
    # Nothing here stands behind the API balancer's and kube-proxy's paths.
    config.write_text(site.control_plane.moved(config.read_text()) + "global: {scrape_interval: 2s}\n")
    command = [binary("prometheus"), f"--config.file={config}", f"--web.listen-address={LOOPBACK}:{port}"]

    def query(expression):
        answer = httpx2.get(f"http://{LOOPBACK}:{port}/api/v1/query", params={"query": expression}, trust_env=False)
        return [each["metric"] for each in answer.json()["data"]["result"]] if answer.is_success else []

    with serving([*command, f"--storage.tsdb.path={site.folder}/tsdb"], site.folder / "prometheus.log", LOOPBACK, port):
        jobs = {
            f"keelwright-{name}" for name in (ETCD, ETCD_BALANCER, API_SERVER, CONTROLLER_MANAGER, SCHEDULER, "host")
        }
        eventually(lambda: {each["job"] for each in query("up == 1")} == jobs, "all are scraped", 60)
        rules = Path(gateway.exported / "rules.yaml").read_text()
        used = set(re.findall(r"\b(?:etcd|haproxy|keelwright|leader)_\w+(?:\{.*?\})?", rules))
        assert len(used) >= 9 and [selector for selector in used if not query(selector)] == []
