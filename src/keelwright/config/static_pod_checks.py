"""Rules for the user's own static pods. A kubelet only logs what it cannot use."""

from collections.abc import Iterator

from keelwright.config import yaml_tree
from keelwright.config.component_checks import origin
from keelwright.config.draft import Draft
from keelwright.config.mistake import Mistake, UnreadableError, field_path
from keelwright.model.scalars import text
from keelwright.model.services import POD_COMPONENTS

_OURS = "Keelwright's own pod"


def check(file: Draft) -> Iterator[Mistake]:
    files = dict.fromkeys(POD_COMPONENTS, _OURS)
    pods = dict.fromkeys((f"kube-system/{name}" for name in POD_COMPONENTS), _OURS)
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
