"""Rules for the components' flags and files, and for the user's static pods, whose faults a kubelet only logs."""

from collections.abc import Iterator

from keelwright.config import yaml_tree
from keelwright.config.draft import Draft, components, extra_files
from keelwright.config.mistake import Mistake, UnreadableError, field_path
from keelwright.model.services import POD_COMPONENTS
from keelwright.model.spec.cluster import ExtraFile
from keelwright.model.spec.syntax import values as syntax
from keelwright.model.spec.syntax.scalars import FieldError, text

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
    for volume in file["kubernetes"]["kubelet"]["volumes"].items():
        if volume["mountPath"].given:
            yield volume["mountPath"].mistake("The kubelet must see the host's paths as they are.", "Remove it.")
    by_path: dict[str, Draft] = {}
    for entry in extra_files(file):
        yield from origin(entry)
        if path := entry["path"].read(syntax.host_path):
            yield from _reserved_path(entry["path"], path)
            yield from _disagreement(by_path.setdefault(path, entry), entry, path)
    yield from _files_inside_files(by_path)


def _repeated_flags(flags: Draft) -> Iterator[Mistake]:
    spellings: dict[str, str] = {}
    for written in flags.names():
        name = Draft(written).read(syntax.flag_name)
        if name and (first := spellings.setdefault(name, written)) != written:
            message = f"This flag is already given as `{first}`."
            yield flags[written].mistake(message, "Keep one, with a list if the flag should repeat.")


def origin(entry: Draft) -> Iterator[Mistake]:
    """`ExtraFile` has this rule too, but applies it only once its other fields are valid."""
    has_content, has_source = "content" in entry.names(), not entry["source"].absent
    try:
        syntax.one_origin(has_content=has_content, has_source=has_source)
    except FieldError as error:
        yield entry.mistake(error.message, error.remedy)


def _reserved_path(field: Draft, path: str) -> Iterator[Mistake]:
    remedy = "Put the file elsewhere, such as in /etc/kubernetes/extra."
    for folder, reason in RESERVED_FOLDERS.items():
        if f"{folder}/".startswith(f"{path}/"):
            yield field.mistake(f"{path} is a folder.", remedy)
        elif path.startswith(f"{folder}/"):
            yield field.mistake(f"{path} is inside {folder}, which {reason}.", remedy)


def _disagreement(first: Draft, entry: Draft, path: str) -> Iterator[Mistake]:
    for field, read, default in (("content", text, None), ("mode", syntax.file_mode, _DEFAULT_MODE)):
        values = {first[field].read(read, default), entry[field].read(read, default)}
        if len(values - {None}) > 1:
            yield entry["path"].mistake(
                f"{path} is also given in {field_path(first.at)}, with different {field}.",
                "Make the two the same, or use two paths.",
            )


def _files_inside_files(by_path: dict[str, Draft]) -> Iterator[Mistake]:
    for path, entry in by_path.items():
        folder = path
        while folder := folder.rpartition("/")[0]:
            if folder in by_path:
                message = f"{folder} cannot be a folder: {field_path(by_path[folder].at)} makes it a file."
                yield entry["path"].mistake(message, "Change one of the two paths.")


def check_static_pods(file: Draft) -> Iterator[Mistake]:
    files = dict.fromkeys(POD_COMPONENTS, _OWN_POD)
    pods = dict.fromkeys((f"kube-system/{name}" for name in POD_COMPONENTS), _OWN_POD)
    for entry in (each for each in file["staticPods"].items() if isinstance(each.written, dict)):
        yield from origin(entry)
        own = field_path(entry.at)
        if (name := entry["name"].read(text)) and files.setdefault(name, own) != own:
            yield entry["name"].mistake(f"{files[name]} has this name.", "Choose another.")
        if (content := entry["content"].read(text)) is None:
            continue
        try:
            tree, mistakes = yaml_tree.parse(content.removeprefix("\ufeff"))
        except UnreadableError as error:
            mistakes = [error.mistake]
        if mistakes:
            yield entry.mistake(f"Line {mistakes[0].line} of its manifest: {mistakes[0].message}", mistakes[0].remedy)
            continue
        pod = Draft(tree.plain())
        name, namespace = pod["metadata"]["name"].read(text), pod["metadata"]["namespace"].read(text, "default")
        if not (pod["kind"].read(text) == "Pod" and name and pod["spec"]["containers"].items()):
            remedy = "Give one Pod, with metadata.name and spec.containers. Other kinds belong under `addons`."
            yield entry.mistake("Its manifest is not that of a Pod.", remedy)
        elif (first := pods.setdefault(f"{namespace}/{name}", own)) != own:
            message = f"{first} is also {namespace}/{name}, and a kubelet would run only one of the two."
            yield entry.mistake(message, "Give the Pod another name.")
