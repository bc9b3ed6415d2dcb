"""From an inventory's bastion, or from its SSH options, to `ssh.jump`. No command is run or copied."""

import re
import shlex

from keelwright.importers.ansible import variables
from keelwright.importers.ansible.inventory import InventoryHost
from keelwright.model.spec.ssh import hop
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import FieldError, text

Hop = dict[str, object]

_TAKE_A_VALUE = "BbcDEeFIiJLlmOoPpQRSWw"
_ONLY_ABOUT_THE_SESSION = re.compile(
    "stricthostkeychecking|userknownhostsfile|control(master|persist|path)|serveralive.*|connecttimeout|loglevel"
)
_IN_SSH_CONFIG = "Put them in ~/.ssh/config, or set ssh.jump."


def written(hops: list[Hop]) -> object:
    """As in OpenSSH's ProxyJump, unless one has a key of its own."""
    if any("identityFile" in each for each in hops):
        return hops
    return ",".join(
        (f"{each['user']}@" if "user" in each else "")
        + (f"[{each['host']}]" if ":" in str(each["host"]) else str(each["host"]))
        + (f":{each['port']}" if "port" in each else "")
        for each in hops
    )


def from_options(host: InventoryHost) -> list[Hop]:
    hops: list[Hop] = []
    for name in variables.SSH_OPTIONS:
        if (value := host.find((name,))) and (found := value.read(_hops)):
            hops = hops or found[0]
            if found[1]:
                value.leave_out("its options other than a jump host. Put them in ~/.ssh/config")
    return hops


def _hops(value: object) -> tuple[list[Hop], bool]:
    """Also whether it has other options that matter."""
    options, _ = _options(text(value))
    if jump := options.pop("J", None) or options.pop("proxyjump", None):
        hops = [] if jump == "none" else [_checked(hop(each.strip())) for each in jump.split(",")]
    else:
        hops = [_of_command(command)] if (command := options.pop("proxycommand", None)) else []
    return hops, not all(map(_ONLY_ABOUT_THE_SESSION.fullmatch, options))


def _of_command(command: str) -> Hop:
    options, words = _options(command)
    relays = "W" in options and len(words) == 2
    if not (words[1:] and words[0].rpartition("/")[2] == "ssh" and (relays or words[2:] == ["nc", "%h", "%p"])):
        raise FieldError("Its ProxyCommand is not a plain jump over SSH.", _IN_SSH_CONFIG)
    if options.keys() & {"J", "proxyjump", "proxycommand"}:
        raise FieldError("Its ProxyCommand has a jump of its own.", _IN_SSH_CONFIG)
    named = {"user": ("l", "user"), "port": ("p", "port"), "identityFile": ("i", "identityfile")}
    found = {field: options[key] for field, keys in named.items() for key in keys if key in options}
    return _checked(hop(words[1]) | found)


def _options(line: str) -> tuple[dict[str, str], list[str]]:
    """ssh's options by their letter or their name in lower case, and the other words."""
    try:
        words = iter(shlex.split(line))
    except ValueError:
        raise FieldError("A quote in these options is never closed.", _IN_SSH_CONFIG) from None
    options, others = {}, []
    for word in words:
        if match := re.fullmatch(f"-[^{_TAKE_A_VALUE}]*([{_TAKE_A_VALUE}])(.*)", word):
            name, given = match[1], match[2] or next(words, "")
            if name == "o":
                name, given = [*re.split(r"\s*=\s*|\s+", given.strip(), maxsplit=1), ""][:2]
                name = name.lower()
            options[name] = given
        elif not word.startswith("-"):
            others.append(word)
    return options, others


def _checked(parts: dict[str, str]) -> Hop:
    found: Hop = {"host": parts["host"] if ":" in parts["host"] else values.ssh_host(parts["host"])}
    for field, syntax in (("port", values.port), ("user", values.ssh_user), ("identityFile", values.local_path)):
        if field in parts:
            found[field] = syntax(parts[field])
    return found
