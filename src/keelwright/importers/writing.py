"""An imported cluster file as text."""

import io
import re
import textwrap
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from keelwright.model.spec.syntax.scalars import Unquoted, json_value

_WIDTH = 120
_LONGEST_SIMPLE_LIST = 60


def printable(note: str) -> str:
    """A line break in a name from the input would end the comment, and begin a field."""
    return "".join(character if character.isprintable() else "?" for character in note)


def comments(source: str, sections: dict[str, list[str]]) -> str:
    lines = [f"Imported from {printable(source)}. Read it through, then run `keelwright validate`."]
    for heading, notes in sections.items():
        if notes:
            lines += ["", f"{heading}:"]
        for note in notes:
            lines += textwrap.wrap(
                f"- {note}", _WIDTH - 2, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
            )
    return "".join(f"# {line}".rstrip() + "\n" for line in lines)


def as_yaml(cluster: dict[str, Any]) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.default_flow_style = False
    yaml.width = 2**30
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(cluster, written := io.StringIO())
    return written.getvalue()


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def _text(self, text: str) -> Any:
        if re.fullmatch(r"[!-~]([ -~]*[!-~])?\n([ -~]*[!-~]\n)+", text):
            return self.represent_scalar("tag:yaml.org,2002:str", str(text), "|")
        # The library quotes by YAML 1.2, to which `no` and `12:30` are text. Kubernetes reads 1.1.
        is_plain = re.fullmatch(r"(?![-0-9:]+$|[-0-9.]+[eE])[-\w./~=@:,]+", text, re.ASCII)
        style = None if is_plain and isinstance(json_value(Unquoted(text)), str) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", str(text), style)

    def _list(self, items: list[Any]) -> Any:
        is_short = all(isinstance(item, str) for item in items) and sum(map(len, items)) <= _LONGEST_SIMPLE_LIST
        return self.represent_sequence("tag:yaml.org,2002:seq", items, is_short)


_Representer.add_representer(str, _Representer._text)
_Representer.add_representer(Unquoted, _Representer._text)
_Representer.add_representer(list, _Representer._list)
