"""Prints Kubernetes objects for `kubectl apply`: all of them, or nothing if one cannot be read."""

import io
import json
import re
import shutil
import sys
import tempfile
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import IO

from ruamel.yaml import YAML, ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from keelwright.artifacts import default_cache_folder
from keelwright.cli.console import Console
from keelwright.cli.options import Format
from keelwright.model.state.kube import KubeObject

# kubectl reads YAML 1.1, where `no`, `y`, `0600` and `1e3` are not text. So only a plain word goes without quotes.
_PLAIN = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z/]([-\w./:+=]*[\w/=])?", re.ASCII)
_BLOCK = re.compile(r"[!-~][ -~]*(\n[ -~]*)*[ -~]\n?")
_IN_MEMORY = 8 << 20


class _Representer(SafeRepresenter):
    def text(self, value: str) -> ScalarNode:
        is_block = "\n" in value and _BLOCK.fullmatch(value)
        style = None if _PLAIN.fullmatch(value) else "|" if is_block else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", value, style=style)


_Representer.add_representer(str, _Representer.text)


def print_objects(console: Console, objects: AsyncGenerator[KubeObject, None]) -> None:
    async def collect() -> None:
        async with aclosing(objects):
            await (_as_json if console.output == Format.JSON else _as_yaml)(objects, held)

    # In the cache, because /tmp may be memory. The file has no name, so no Secret outlives this process there.
    with tempfile.SpooledTemporaryFile(_IN_MEMORY, "w+", dir=str(default_cache_folder())) as held:
        console.run(collect())
        held.seek(0)
        shutil.copyfileobj(held, sys.stdout)


async def _as_json(objects: AsyncGenerator[KubeObject, None], file: IO[str]) -> None:
    file.write('{"apiVersion": "v1", "kind": "List", "items": [')
    separator = "\n"
    async for body in objects:
        file.write(separator + json.dumps(body, indent=2))
        separator = ",\n"
    file.write("\n]}\n")


async def _as_yaml(objects: AsyncGenerator[KubeObject, None], file: IO[str]) -> None:
    async for body in objects:
        file.write(yaml_of(body))


def yaml_of(body: KubeObject) -> str:
    """It is ASCII without control characters, so it is safe for a terminal and survives any encoding."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style, yaml.allow_unicode, yaml.explicit_start, yaml.width = False, False, True, 2**30
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(body, written := io.StringIO())
    return written.getvalue()
