"""A host's own file, kept while an entry of `files` lies in its place."""

from collections.abc import Iterator

from keelwright.model import paths
from keelwright.model.spec.cluster import ClusterSpec

# The copy is hidden, so that nothing which reads all of a folder's files finds it. Each function may run again after
# a kill: `keep_original` between a file's draft and its publishing, `remove_file` in place of `rm -f`, and
# `forget_original` once the manifests are written.
FUNCTIONS = f"""\
original_of() {{ original=${{1%/*}}/.${{1##*/}}.keelwright-original; [ -f "$original" ] || [ -L "$original" ]; }}
is_listed() {{ grep -qsxF "$1" {paths.manifest("*")}; }}
keep_original() {{
  if is_listed "$1"; then return; fi
  beside "$1"
  if original_of "$1" && [ -f "$1" ] && [ "$(sha256sum <"$1")" = "$(sha256sum <"$new")" ]; then return; fi
  rm -f "$original"
  if [ -f "$1" ] || [ -L "$1" ]; then ln -P "$1" "$original"; fi
}}
remove_file() {{ rm -f "$1"; if original_of "$1"; then ln -P "$original" "$1"; fi; }}
forget_original() {{ if original_of "$1" && ! is_listed "$1"; then rm "$original"; fi; }}
"""


def extra_paths(spec: ClusterSpec) -> Iterator[str]:
    kubernetes = spec.kubernetes
    for settings in (
        *(spec.etcd, kubernetes.api_server, kubernetes.controller_manager),
        *(kubernetes.scheduler, kubernetes.kubelet, kubernetes.proxy),
    ):
        yield from (file.path for file in settings.files)
