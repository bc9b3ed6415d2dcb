"""Rules for the components' flags and files, for an external etcd, and for static pods."""

from collections.abc import Iterator

from keelwright.config.checks.hosts import roles, title
from keelwright.config.draft import (
    Draft,
    Mistake,
    cluster_components,
    components,
    extra_files,
    field_path,
    files_of,
    kubelets,
    layers_of,
    overriding,
    pools_by_name,
)
from keelwright.model import yaml_loader
from keelwright.model.services import POD_COMPONENTS
from keelwright.model.spec.cluster import Role
from keelwright.model.spec.components import ExtraFile
from keelwright.model.spec.syntax import values as syntax
from keelwright.model.spec.syntax.scalars import FieldError, boolean, text

_DEFAULT_MODE: str = ExtraFile.model_fields["mode"].default
_OURS = ("/var/lib/keelwright", "/opt/keelwright", "/etc/keelwright", "/etc/kubernetes/pki")
_OWN_POD = "Keelwright's own pod"
RESERVED_FOLDERS = (
    dict.fromkeys((*_OURS, "/etc/systemd/system"), "Keelwright manages")
    | {"/etc/kubernetes/manifests": "is for `staticPods`"}
    | dict.fromkeys(("/run", "/var/run"), "is emptied at boot")
    | dict.fromkeys(("/proc", "/sys", "/dev"), "belongs to the kernel")
)


def check(file: Draft) -> Iterator[Mistake]:
    for component in components(file):
        yield from _repeated_flags(component["extraArgs"])
    for volume in (volume for kubelet in kubelets(file) for volume in kubelet["volumes"].items()):
        if volume["mountPath"].given:
            yield volume["mountPath"].mistake("The kubelet must see the host's paths as they are.", "Remove it.")
    for entry in extra_files(file):
        yield from _origin(entry)
        if path := entry["path"].read(syntax.host_path):
            yield from _reserved_path(entry["path"], path)
    yield from dict.fromkeys(each for entries in _files_that_meet(file) for each in _clashes(entries))
    yield from _static_pods(file)
    yield from _external_etcd(file)


def _repeated_flags(flags: Draft) -> Iterator[Mistake]:
    spellings: dict[str, str] = {}
    for written in flags.names():
        name = Draft(written).read(syntax.flag_name)
        if name and (first := spellings.setdefault(name, written)) != written:
            message = f"This flag is already given as `{first}`."
            yield flags[written].mistake(message, "Keep one, with a list if the flag should repeat.")


def _origin(entry: Draft) -> Iterator[Mistake]:
    """`ExtraFile` has this rule too, but applies it only once its other fields are valid."""
    has_content, has_source = "content" in entry.names(), not entry["source"].absent
    try:
        syntax.one_source(has_content=has_content, has_source=has_source)
    except FieldError as error:
        yield (entry.mistake if has_content else entry.omission)(error.message, error.remedy)


def _reserved_path(field: Draft, path: str) -> Iterator[Mistake]:
    remedy = "Put the file elsewhere, such as in /etc/kubernetes/extra."
    for folder, reason in RESERVED_FOLDERS.items():
        if f"{folder}/".startswith(f"{path}/"):
            yield field.mistake(f"{path} is a folder.", remedy)
        elif path.startswith(f"{folder}/"):
            yield field.mistake(f"{path} is inside {folder}, which {reason}.", remedy)


def _files_that_meet(file: Draft) -> Iterator[list[Draft]]:
    """The entries that can be on one host. A pool's or a host's replaces the kubelet's file that it inherits."""
    kubelet, pools = file["kubernetes"]["kubelet"], pools_by_name(file)
    yield [entry for component in cluster_components(file) for entry in files_of(component)]
    others = [entry for each in cluster_components(file) if each.at != kubelet.at for entry in files_of(each)]
    for owner in overriding(file):
        if own := files_of(owner["kubelet"]):
            lower = (kubelet, *(pool["kubelet"] for pool in layers_of(file, owner, pools)[1:-1]))
            inherited = {entry["path"].read(text): entry for section in lower for entry in files_of(section)}
            replaced = {entry["path"].read(text) for entry in own}
            yield [*others, *(entry for path, entry in inherited.items() if path not in replaced), *own]


def _clashes(entries: list[Draft]) -> Iterator[Mistake]:
    by_path: dict[str, Draft] = {}
    for entry in entries:
        if path := entry["path"].read(syntax.host_path):
            yield from _disagreement(by_path.setdefault(path, entry), entry, path)
    yield from _files_inside_files(by_path)


def _disagreement(first: Draft, entry: Draft, path: str) -> Iterator[Mistake]:
    for field, read, default in (("content", text, None), ("mode", syntax.file_mode, _DEFAULT_MODE)):
        values = {first[field].read(read, default), entry[field].read(read, default)}
        if len(values - {None}) > 1:
            yield entry["path"].mistake(
                f"{path} is also given in {field_path(first.at)}, with different {field}.",
                "Make the two the same, or use two paths.",
                first,
                entry[field],
            )


def _files_inside_files(by_path: dict[str, Draft]) -> Iterator[Mistake]:
    for path, entry in by_path.items():
        folder = path
        while folder := folder.rpartition("/")[0]:
            if folder in by_path:
                message = f"{folder} cannot be a folder: {field_path(by_path[folder].at)} makes it a file."
                yield entry["path"].mistake(message, "Change one of the two paths.", by_path[folder])


def _static_pods(file: Draft) -> Iterator[Mistake]:
    """A kubelet only logs a bad manifest, so it is checked here."""
    files = dict.fromkeys(POD_COMPONENTS, _OWN_POD)
    entries = {field_path(entry.at): [entry] for entry in file["staticPods"].items()}
    pods = dict.fromkeys((f"kube-system/{name}" for name in POD_COMPONENTS), _OWN_POD)
    for entry in (each for each in file["staticPods"].items() if isinstance(each.written, dict)):
        yield from _origin(entry)
        for field in entry["kubeconfigs"].items():
            if path := field.read(syntax.host_path):
                yield from _reserved_path(field, path)
            if any(role.read(text) != Role.CONTROL_PLANE for role in entry["roles"].items()):
                message = "Only control-plane nodes get an administrator's kubeconfig."
                yield field.mistake(message, "Remove it, or write `roles: [control-plane]`.", entry["roles"])
        own = field_path(entry.at)
        if (name := entry["name"].read(text)) and files.setdefault(name, own) != own:
            yield entry["name"].mistake(
                f"{files[name]} has this name.", "Choose another.", *entries.get(files[name], ())
            )
        if (content := entry["content"].read(text)) is None:
            continue
        try:
            tree, errors = yaml_loader.parse_one(content, yaml_loader.CLUSTER_FILE)
        except yaml_loader.YamlError as error:
            errors = [error]
        if errors:
            yield entry.mistake(f"Line {errors[0].line} of its manifest: {errors[0].message}", errors[0].remedy)
            continue
        pod = Draft(tree.plain())
        name, namespace = pod["metadata"]["name"].read(text), pod["metadata"]["namespace"].read(text, "default")
        if not (pod["kind"].read(text) == "Pod" and name and pod["spec"]["containers"].items()):
            remedy = "Give one Pod, with metadata.name and spec.containers. Other kinds belong under `addons`."
            yield entry.mistake("Its manifest is not that of a Pod.", remedy)
        elif (first := pods.setdefault(f"{namespace}/{name}", own)) != own:
            message = f"{first} is also {namespace}/{name}, and a kubelet would run only one of the two."
            yield entry.mistake(message, "Give the Pod another name.", *entries.get(first, ()))


def _external_etcd(file: Draft) -> Iterator[Mistake]:
    etcd = file["etcd"]
    if not isinstance(etcd["external"].written, dict):
        return
    for host in file["hosts"].items():
        if Role.ETCD in (roles(host) or ()):
            yield host["roles"].mistake(
                f"With `etcd.external`, {title(host)} cannot have the role etcd.",
                "Take the role away, or remove `etcd.external`.",
                etcd["external"],
            )
    settings = [etcd[name] for name in ("extraArgs", "files", "env", "volumes")]
    settings = [each for each in settings if each.names() or each.items()]
    if etcd["auxiliary"].read(boolean):
        settings.append(etcd["auxiliary"])
    for setting in settings:
        yield setting.mistake(
            "Keelwright does not run an external etcd, so this would do nothing.", "Remove it.", etcd["external"]
        )
    yield from _tls(etcd["external"])


def _tls(external: Draft) -> Iterator[Mistake]:
    urls = (endpoint.read(syntax.etcd_url) for endpoint in external["endpoints"].items())
    schemes = {url.partition(":")[0] for url in urls if url}
    if schemes == {"http"}:
        for name in ("ca", "cert", "key"):
            if external[name].given:
                yield external[name].mistake(
                    "The endpoints are http, which has no TLS.", "Use https, or remove it.", external["endpoints"]
                )
        return
    if schemes == {"https"} and external["ca"].absent:
        yield external["ca"].mistake(
            "Endpoints with https need the CA of their certificates.", "Add `ca`, as PEM text or a path."
        )
    for given, other in (("cert", "key"), ("key", "cert")):
        if external[given].given and external[other].absent:
            yield external[other].mistake(f"`{given}` needs `{other}`.", "Give both, or neither.")
