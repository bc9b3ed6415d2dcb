"""What the user's ssh_config says of a host. `ssh -G` reads it, so that every line means what it means to ssh."""

import asyncio
import getpass
import hashlib
import os
import pwd
import re
import shutil
import socket
import tempfile
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from keelwright.clients.ssh.obstacles import last_lines
from keelwright.errors import InputError
from keelwright.model.access import Access
from keelwright.model.spec import ssh as jump_syntax
from keelwright.model.spec.syntax.scalars import FieldError

DIAL_SECONDS = 10
# `Match exec` runs the user's own programs.
_READING_SECONDS = 60
_DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}


@dataclass(frozen=True)
class Settings:
    """An `Access`, completed."""

    access: Access
    host: str
    port: int
    user: str
    # Besides that of `access`. They need not exist.
    identity_files: tuple[Path, ...] = ()
    certificate_files: tuple[Path, ...] = ()
    identities_only: bool = False
    agent: str | None = None
    host_key_alias: str | None = None
    # New keys go to the first.
    own_known_hosts: tuple[Path, ...] = ()
    shared_known_hosts: tuple[Path, ...] = ()
    jumps: tuple[Access, ...] = ()
    # As it was written, and as it is run.
    proxy_template: str | None = None
    proxy_command: str | None = None
    timeout: int = DIAL_SECONDS
    family: int = socket.AF_UNSPEC
    bind_address: str | None = None


async def settings_for(name: str, access: Access, *, behind: Access | None = None) -> Settings:
    """A jump host falls back on the user and the key of the host `behind` it."""
    default_user = behind.user if behind else None
    user = access.user or default_user or _local_user()
    plain = Settings(access, access.address, access.port or 22, user, own_known_hosts=(_own("known_hosts"),))
    if access.self_contained:
        return plain
    output = await _ask_ssh(name, access, default_user)

    def one(key: str) -> str | None:
        return next((value for value in output[key] if value != "none"), None)

    plain = replace(plain, host=one("hostname") or plain.host, port=int(one("port") or plain.port))
    plain = replace(plain, user=one("user") or user, host_key_alias=one("hostkeyalias"))

    def paths(written: list[str]) -> tuple[Path, ...]:
        return tuple(_path(_expanded(each, plain, variables=True)) for each in written if each != "none")

    def listed(key: str) -> list[str]:
        # ssh prints them without quotes, so a space parts them only before the start of a path.
        return [each for line in output[key] for each in re.split(" (?=[/~])", line)]

    keys = output["identityfile"] or list(_DEFAULT_KEYS)
    fallback = (Path(behind.identity_file),) if behind and behind.identity_file else ()
    command = one("proxycommand")
    return replace(
        plain,
        identity_files=paths(keys) + fallback,
        certificate_files=paths(output["certificatefile"]),
        identities_only=one("identitiesonly") == "yes",
        agent=_agent(next(iter(output["identityagent"]), "SSH_AUTH_SOCK")),
        own_known_hosts=paths(listed("userknownhostsfile")) if output["userknownhostsfile"] else plain.own_known_hosts,
        shared_known_hosts=paths(listed("globalknownhostsfile")),
        jumps=_jumps(name, _expanded(one("proxyjump") or "", plain)),
        proxy_template=command,
        proxy_command=command and _expanded(command, plain),
        timeout=max(DIAL_SECONDS, int(one("connecttimeout") or 0)),
        family=_FAMILIES.get(one("addressfamily") or "", socket.AF_UNSPEC),
        bind_address=one("bindaddress"),
    )


async def _ask_ssh(name: str, access: Access, default_user: str | None) -> dict[str, list[str]]:
    text: dict[str, list[str]] = defaultdict(list)
    if (binary := shutil.which("ssh")) is None or _listed_home() is None:
        if _own("config").exists():
            remedy = "Install OpenSSH's client, and run as a user whom /etc/passwd lists."
            raise InputError(f"{name}: reading {_own('config')} takes the program ssh.", remedy)
        return text
    words = [*(("-l", access.user) if access.user else ()), *(("-p", str(access.port)) if access.port else ())]
    if access.jumps is not None:
        words += ["-o", "ProxyJump=none"]
    with tempfile.NamedTemporaryFile("w", prefix="keelwright-ssh-") as config:
        # By itself ssh ignores $HOME. The first value of a setting wins, so the last line is a default.
        config.write(f'Include "{_own("config")}"\nInclude /etc/ssh/ssh_config\n')
        config.write(f'User "{default_user}"\n' if default_user else "")
        config.flush()
        command = (binary, "-G", "-T", "-F", config.name, *words, "--", access.address)
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *command, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
        )
        try:
            output, error_text = await asyncio.wait_for(process.communicate(), _READING_SECONDS)
        except TimeoutError:
            output, error_text = b"", f"`ssh -G` did not end within {_READING_SECONDS} s".encode()
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()
    if process.returncode != 0:
        cause = last_lines(re.sub(".*terminating, .*", "", error_text.decode(errors="replace"))).rstrip(".")
        raise InputError(
            f"{name}: cannot use your SSH configuration: {cause}.", f"Correct it until `ssh -G {access.address}` works."
        )
    for line in os.fsdecode(output).splitlines():
        key, _, value = line.partition(" ")
        text[key].append(value)
    return text


def _jumps(name: str, written: str) -> tuple[Access, ...]:
    try:
        hops = [jump_syntax.hop(each) for each in written.split(",") if each]
    except FieldError as error:
        raise InputError(f"{name}: cannot use `ProxyJump {written}` of your SSH configuration.", error.remedy) from None
    return tuple(Access(hop["host"], int(hop.get("port", 0)) or None, hop.get("user")) for hop in hops)


def _agent(written: str) -> str | None:
    if written == "SSH_AUTH_SOCK" or written.startswith("$"):
        return os.environ.get(written.removeprefix("$")) or None
    return None if written == "none" else str(_path(written))


def _expanded(written: str, at: Settings, *, variables: bool = False) -> str:
    """With the tokens of ssh_config(5), which `ssh -G` leaves in."""
    here = socket.gethostname()
    tokens = {
        "%": "%",
        "h": at.host,
        "p": str(at.port),
        "r": at.user,
        "n": at.access.address,
        "k": at.host_key_alias or at.access.address,
        "l": here,
        "L": here.partition(".")[0],
        "d": str(Path.home()),
        "u": _local_user(),
        "i": str(os.getuid()),
        "C": hashlib.sha1(f"{here}{at.host}{at.port}{at.user}".encode(), usedforsecurity=False).hexdigest(),
    }
    if variables:
        written = re.sub(r"\$\{(\w+)\}", lambda found: os.environ.get(found[1], found[0]), written)
    return re.sub("%(.)", lambda found: tokens.get(found[1], found[0]), written)


def _path(written: str) -> Path:
    with suppress(ValueError):
        # Where ssh has expanded `~` itself, it has done so by the password database.
        return _own(Path(written).relative_to(Path(_listed_home() or "/", ".ssh")))
    with suppress(RuntimeError):
        return Path(written).expanduser()
    return Path(written)


def _listed_home() -> str | None:
    """None for a user whom the system does not know, as in many containers. ssh does not run for such a one."""
    try:
        return pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        return None


def _own(name: str | Path) -> Path:
    return Path.home() / ".ssh" / name


def _local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())
