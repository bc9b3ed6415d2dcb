"""Leaves out a chart's values.schema.json if helm would have to download a part of it.

The whole schema goes. Without one reference, `oneOf` and `unevaluatedProperties` could reject values that are right.
"""

import io
import json
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from urllib.parse import urldefrag, urljoin, urlsplit

from keelwright.render.addons.archive import tar_of

_SCHEMA = "values.schema.json"
# Helm has the drafts built in.
_DRAFTS = "json-schema.org"
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef", "$schema")


def without_remote_schemas(files: Mapping[str, bytes]) -> tuple[dict[str, bytes], list[str]]:
    """The files of a chart and of its subcharts, and the paths of the schemas that are left out."""
    kept, left_out = {}, []
    for name, content in files.items():
        if PurePosixPath(name).name == _SCHEMA and _needs_download(content):
            left_out.append(name)
        elif name.endswith(".tgz") and PurePosixPath(name).parent.name in ("", "charts"):
            kept[name], inner = _repacked(content)
            left_out += inner
        else:
            kept[name] = content
    return kept, left_out


def _repacked(archive: bytes) -> tuple[bytes, list[str]]:
    try:
        with tarfile.open(fileobj=io.BytesIO(archive)) as packed:
            files = {each.name: file.read() for each in packed if each.isfile() and (file := packed.extractfile(each))}
    except (tarfile.TarError, EOFError, OSError, zlib.error):
        # helm says what is wrong with it.
        return archive, []
    kept, left_out = without_remote_schemas(files)
    return (tar_of(kept, compressed=True) if left_out else archive), left_out


def _needs_download(schema: bytes) -> bool:
    try:
        found = list(_addresses(json.loads(schema), f"file:///{_SCHEMA}"))
        own = {url for key, url in found if key == "$id"}
        wanted = [urlsplit(url) for _, url in found if url not in own]
    except ValueError:
        return False
    return any(url.scheme in ("http", "https") and url.hostname != _DRAFTS for url in wanted)


def _addresses(node: object, base: str) -> Iterator[tuple[str, str]]:
    """Each identifier and reference, with the document that it names."""
    if isinstance(node, dict):
        # Draft 4 calls it `id`.
        if isinstance(identifier := node.get("$id", node.get("id")), str):
            base = urldefrag(urljoin(base, identifier)).url
            yield "$id", base
        for key in _REFERENCES:
            if isinstance(reference := node.get(key), str):
                yield key, urldefrag(urljoin(base, reference)).url
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _addresses(child, base)
