"""The syntax of registries, proxies and token issuers, in the manner of `field_syntax`."""

import re
from ipaddress import ip_network

from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import FieldError, matching, one_line, text

# containerd's name for every registry that has no entry.
ANY_REGISTRY = "_default"

_SERVER = "[-A-Za-z0-9.]+(:[0-9]+)?"
_PATH = "(/[-A-Za-z0-9._~%@:+=]+)*/?"
REGISTRY = f"({ANY_REGISTRY}|{_SERVER})"
MIRROR_URL = f"https?://{_SERVER}{_PATH}"
ISSUER_URL = f"https://{_SERVER}{_PATH}"
# What Go's parser takes for a login. A proxy's URL that it cannot parse, it ignores without a word.
_LOGIN = r"(?:[-A-Za-z0-9._~!$&'()*+,;=:]|%[0-9A-Fa-f]{2})+@"
_DOCKER_HUB = ("index.docker.io", "registry-1.docker.io")
_LONGEST_URL = 2048


def registry_name(value: object) -> str:
    remedy = "Write it as image names do, with no scheme or path, such as docker.io or registry.example.com:5000."
    name = matching(value, REGISTRY, "This is not the name of a registry.", remedy)
    if name.lower() in _DOCKER_HUB:
        raise FieldError("Image names call this registry docker.io.", "Write docker.io.")
    return name if name == ANY_REGISTRY else _server(name)


def mirror_url(value: object) -> str:
    remedy = "Write https://HOST[:PORT][/PATH]. Its login goes into an entry of `registries` with that host's name."
    scheme, _, rest = matching(value, MIRROR_URL, "This is not a mirror's URL.", remedy, _LONGEST_URL).partition("://")
    server, slash, path = rest.rstrip("/").partition("/")
    return f"{scheme}://{_server(server)}{slash}{path}"


def proxy_url(value: object) -> str:
    parts = re.fullmatch(rf"(https?)://({_LOGIN})?({_SERVER})/?", text(value).strip(), re.IGNORECASE | re.ASCII)
    if not parts:
        raise FieldError(
            "This is not a proxy's URL.",
            "Write http://[USER:PASSWORD@]HOST:PORT. In a login, write @ / # ? % and \\ as %40 %2F %23 %3F %25 %5C.",
        )
    return f"{parts[1].lower()}://{parts[2] or ''}{_server(parts[3])}"


def exclusions(value: object) -> object:
    """Also takes them as NO_PROXY has them."""
    return [each.strip() for each in value.split(",") if each.strip()] if isinstance(value, str) else value


def exclusion(value: object) -> str:
    written = one_line(value).lower()
    try:
        ip_network(written, strict=False)
    except ValueError:
        remedy = "Write a name such as example.com, a suffix such as .example.com, an address or a range."
        return matching(written, rf"(\*?\.)?(?!\.){_SERVER}", "This cannot be excluded.", remedy).removeprefix("*")
    return written


def issuer_url(value: object) -> str:
    """It is not normalised: a token must name its issuer with these very characters."""
    remedy = "Write https://HOST[:PORT][/PATH], with no login or query, as the issuer's tokens have it in `iss`."
    return matching(value, ISSUER_URL, "This is not an issuer's URL.", remedy, _LONGEST_URL)


def extra_key(value: object) -> str:
    remedy = "Write a domain of yours and a path, in lower case, such as example.com/tenant."
    key = matching(value, f"{values.DNS_SUBDOMAIN}/[-a-z0-9/._~%]+", "This is not a key for `extra`.", remedy)
    if re.match(r"([^/]*\.)?(k8s|kubernetes)\.io/", key):
        raise FieldError("Kubernetes keeps this domain for itself.", remedy)
    return key


def filled(value: object) -> str:
    if not (written := text(value)).strip():
        raise FieldError("The value is empty.", "Give one, or remove the field.")
    return written


def _server(written: str) -> str:
    host, _, port = written.partition(":")
    return values.address_or_name(host) + (f":{values.port(port)}" if port else "")
