"""From Kubespray's variables to the flags and files of the control plane, etcd and kube-proxy."""

import base64
import re
from typing import Any

from keelwright.importers import writing
from keelwright.importers.ansible import variables
from keelwright.importers.ansible.shared import Shared
from keelwright.importers.kubeadm import components, oidc
from keelwright.importers.kubeadm.cluster import put_etcd_version
from keelwright.importers.kubeadm.flags import Flags, flags_in, joined, may_be_secret
from keelwright.importers.outline import Outline
from keelwright.importers.source import Value
from keelwright.model import conflicts, yaml_loader
from keelwright.model.spec.syntax import credentials
from keelwright.model.spec.syntax.scalars import FieldError, matching, one_line, text

_API_SERVER = "kubernetes.apiServer"
_FOLDER = "/etc/kubernetes/extra"


def put(outline: Outline, shared: Shared) -> None:
    for path, table in variables.FLAGS.items():
        flags = _flags(shared, table)
        if gates := variables.GATES.get(path):
            own, common = (_flags(shared, {name: "feature-gates"}) for name in (gates, "kube_feature_gates"))
            flags |= own or common
        if path == _API_SERVER:
            _logins(outline, shared, flags)
            _audit(outline, shared, flags)
            _admission(outline, shared, flags)
        elif path == "etcd":
            _etcd(outline, shared, flags)
        elif path == "kubernetes.proxy":
            _for_the_mode(outline, flags)
        if path in variables.EXTRAS:
            arguments, volumes = map(shared.find, variables.EXTRAS[path])
            flags |= flags_in(arguments) if arguments else {}
            outline.put(f"{path}.volumes", components.volumes(volumes) if volumes else None)
        components.put_flags(outline, path, flags)


def _flags(shared: Shared, table: dict[str, str]) -> Flags:
    found = ((flag, joined(value)) for name, flag in table.items() if (value := shared.find(name)))
    return {flag: [value] for flag, value in found if value}


def _for_the_mode(outline: Outline, flags: Flags) -> None:
    """Kubespray's own default is ipvs, but here it takes a variable to choose that."""
    chosen = flags.pop("proxy-mode", [None])[0]
    if chosen and (mode := chosen.read(components.proxy_mode)):
        flags["proxy-mode"] = [chosen.standing_for(mode)]
    is_ipvs = "proxy-mode" in flags and flags["proxy-mode"][0].node.value == "ipvs"
    for name in [name for name in flags if name.startswith("ipvs-") and not is_ipvs]:
        flags.pop(name)[0].leave_out("it is only for the mode ipvs")
    for name in [name for name in flags if name.startswith("iptables-") and "sync" in name and is_ipvs]:
        flags[name.replace("iptables", "ipvs")] = flags.pop(name)


def _add_file(outline: Outline, flags: Flags, flag: str, cause: Value, document: dict[str, Any]) -> None:
    path = f"{_FOLDER}/{flag.removesuffix('-file')}.yaml"
    outline.add(f"{_API_SERVER}.files", {"path": path, "content": writing.as_yaml(document)})
    flags[flag] = [cause.standing_for(path)]


def _add_webhook(outline: Outline, flags: Flags, flag: str, url: Value | None, skips_check: bool = False) -> bool:
    if not (url and (server := url.read(_webhook_url))):
        return False
    cluster = {"server": server} | ({"insecure-skip-tls-verify": True} if skips_check else {})
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "webhook", "cluster": cluster}],
        "contexts": [{"name": "webhook", "context": {"cluster": "webhook"}}],
        "current-context": "webhook",
    }
    _add_file(outline, flags, flag, url, kubeconfig)
    return True


def _webhook_url(value: object) -> str:
    if may_be_secret("", url := one_line(value)) or "?" in url:
        raise FieldError("It may hold a secret.", "Put the webhook's kubeconfig into kubernetes.apiServer.files.")
    return matching(url, r"https?://\S+", "This is not a URL.", "Write https://HOST/PATH.", 2048)


def _logins(outline: Outline, shared: Shared, flags: Flags) -> None:
    if shared.is_on("kube_apiserver_use_authentication_config_file"):
        listed = shared.find("kube_apiserver_authentication_config_jwt")
        outline.put("kubernetes.authentication.jwt", listed and listed.without_hidden())
    elif shared.is_on("kube_oidc_auth"):
        ours, ca = _flags(shared, variables.OIDC), shared.read("kube_oidc_ca_cert", _encoded_certificate)
        if ca:
            ours.pop("oidc-ca-file", None)
        oidc.put(outline, ours)
        for jwt in outline.get("kubernetes.authentication.jwt") or () if ca else ():
            jwt["issuer"]["certificateAuthority"] = ca
    for switch, flag in variables.WEBHOOKS.items():
        if shared.is_on(switch):
            skips_check = shared.is_on(f"{switch}_url_skip_tls_verify")
            _add_webhook(outline, flags, flag, shared.find(f"{switch}_url"), skips_check)
    if shared.is_on("kube_apiserver_use_authorization_config_file"):
        listed = shared.find("kube_apiserver_authorization_config_authorizers")
        if listed and (authorizers := listed.without_hidden()):
            heading = {"apiVersion": "apiserver.config.k8s.io/v1beta1", "kind": "AuthorizationConfiguration"}
            _add_file(outline, flags, "authorization-config", listed, heading | {"authorizers": authorizers})
            # The file names its webhooks itself.
            flags.pop("authorization-webhook-config-file", None)
            if "kubeConfigFile" in str(authorizers):
                outline.findings.assumed.append(f"Each kubeConfigFile of {listed} is on the hosts, or in `files`.")


def _encoded_certificate(value: object) -> str:
    try:
        return credentials.certificates(base64.b64decode(text(value)).decode())
    except ValueError:
        raise FieldError("This is not a certificate in base64.", "Set the issuer's certificateAuthority.") from None


def _audit(outline: Outline, shared: Shared, flags: Flags) -> None:
    has_log, has_webhook = shared.is_on("kubernetes_audit"), shared.is_on("kubernetes_audit_webhook")
    if has_log:
        flags |= _flags(shared, variables.AUDIT_LOG)
        if folder := shared.find("audit_log_hostpath", "audit_log_path"):
            folder.leave_out("the audit log is /var/log/kubernetes/audit.log")
    if has_webhook and _add_webhook(
        outline, flags, "audit-webhook-config-file", shared.find("audit_webhook_server_url")
    ):
        flags |= _flags(shared, variables.AUDIT_WEBHOOK)
    if not (has_log or has_webhook):
        return
    if (custom := shared.find("audit_policy_custom_rules")) and (rules := custom.read(_audit_rules)):
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}
        _add_file(outline, flags, "audit-policy-file", custom, policy)
    else:
        outline.findings.assumed.append("The audit policy is Keelwright's, which unlike Kubespray's logs no bodies.")


def _audit_rules(value: object) -> list[Any]:
    rules = yaml_loader.parse_one(text(value), yaml_loader.CLUSTER_FILE)[0].plain(typed=True)
    if not (isinstance(rules, list) and all(isinstance(rule, dict) and "level" in rule for rule in rules)):
        raise FieldError("This is not a list of rules.", "Give each rule a `level`.")
    return rules


def _admission(outline: Outline, shared: Shared, flags: Flags) -> None:
    """As in Kubespray, a plugin is configured only if it is also listed."""
    listed = flags.get("enable-admission-plugins")
    if not (shared.is_on("kube_apiserver_admission_control_config_file") and listed):
        return
    enabled, plugins = conflicts.listed([str(listed[0].node.value)]), {}
    if "PodSecurity" in enabled and shared.is_on("kube_pod_security_use_default"):
        plugins["PodSecurity"] = _pod_security(shared)
    limits = shared.find("kube_apiserver_admission_event_rate_limits")
    if "EventRateLimit" in enabled and limits and limits.entries():
        heading = {"apiVersion": "eventratelimit.admission.k8s.io/v1alpha1", "kind": "Configuration"}
        plugins["EventRateLimit"] = heading | {"limits": [_event_limit(each) for each in limits.entries().values()]}
    if not plugins:
        return
    document: dict[str, Any] = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration"}
    document["plugins"] = [{"name": name, "configuration": each} for name, each in plugins.items()]
    _add_file(outline, flags, "admission-control-config-file", listed[0], document)
    if lacking := [name for name in enabled if name in conflicts.NEED_A_FILE and name not in plugins]:
        listed[0].leave_out(f"{' and '.join(lacking)}, without whose configuration the API server would not start")
        listed[0] = listed[0].standing_for(",".join(name for name in enabled if name not in lacking))


def _pod_security(shared: Shared) -> dict[str, Any]:
    defaults = {}
    for mode, level in (("enforce", "baseline"), ("audit", "restricted"), ("warn", "restricted")):
        defaults[mode] = shared.read(f"kube_pod_security_default_{mode}", one_line) or level
        defaults[f"{mode}-version"] = shared.read(f"kube_pod_security_default_{mode}_version", one_line) or "latest"
    exemptions = {field: shared.lines(name) for name, field in variables.POD_SECURITY_EXEMPTIONS.items()}
    if not shared.find("kube_pod_security_exemptions_namespaces"):
        exemptions["namespaces"] = ["kube-system"]
    heading = {"apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration"}
    return heading | {"defaults": defaults, "exemptions": exemptions}


def _event_limit(limit: Value) -> dict[str, object]:
    fields = {"type": "type", "qps": "qps", "burst": "burst", "cache_size": "cacheSize"}
    return {field: found for key, field in fields.items() if (found := limit[key].without_hidden()) is not None}


def _etcd(outline: Outline, shared: Shared, flags: Flags) -> None:
    """etcd refuses a setting that is given both as a flag and in its environment, so each becomes a flag."""
    extra = shared.find("etcd_extra_vars")
    for name, value in extra.entries().items() if extra else ():
        if re.fullmatch("ETCD_[A-Z0-9_]+|[a-z][-a-z0-9]+", name):
            flags[name.removeprefix("ETCD_").lower().replace("_", "-")] = [value]
        else:
            value.leave_out("it is not a setting of etcd")
    if version := shared.find("etcd_version"):
        put_etcd_version(outline, version)
    if folder := shared.find("etcd_data_dir"):
        components.note_etcd_folder(folder)
