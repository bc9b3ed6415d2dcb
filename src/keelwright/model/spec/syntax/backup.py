"""The syntax of where backups go and who can read them, in the manner of `field_syntax`."""

import base64
import re

from keelwright.model.spec.syntax.scalars import FieldError, matching, text, whole_number
from keelwright.model.spec.syntax.values import HOST_PATH, host_path, server_url

S3_SCHEME = "s3://"

_BECH32_DIGITS = "qpzry9x8gf2tvdw0s3jn54khce6mua7l"
_BECH32_GENERATOR = (0x3B6A57B2, 0x26508E6D, 0x1EA119FA, 0x3D4233DD, 0x2A1462B3)
_BUCKET = "[a-z0-9][-a-z0-9.]{1,61}[a-z0-9]"

DESTINATION = f"({HOST_PATH}|{S3_SCHEME}{_BUCKET}({HOST_PATH})?)/?"
# 32 bytes leave one bit for the 52nd digit. Six digits of checksum follow.
_X25519_KEY = f"age1[{_BECH32_DIGITS}]{{51}}[qs][{_BECH32_DIGITS}]{{6}}"
_SSH_KEY = "(ssh-ed25519|ssh-rsa) +([A-Za-z0-9+/]+=*)( .*)?"
AGE_RECIPIENT = f"{_X25519_KEY}|{_SSH_KEY}"
_LEAST_RSA_BITS = 2048
S3_REGION = "[A-Za-z0-9][-A-Za-z0-9_]{0,62}"
KEPT = (1, 1000)


def destination(value: object) -> str:
    written = text(value)
    if written.startswith("/"):
        return host_path(written.removesuffix("/"))
    if not written.startswith(S3_SCHEME):
        raise FieldError(
            "This is neither an absolute path nor an s3:// URL.",
            "Write a folder on the masters, such as /var/backups/keelwright, or s3://BUCKET/PREFIX. "
            "The URL of an S3 server goes in `s3.endpoint`.",
        )
    bucket, slash, prefix = written.removeprefix(S3_SCHEME).removesuffix("/").partition("/")
    remedy = "Use 3 to 63 lower-case letters, digits, inner hyphens and dots. Keys and the server go under `s3`."
    matching(bucket, _BUCKET, "This is not the name of a bucket.", remedy)
    try:
        return f"{S3_SCHEME}{bucket}{host_path(slash + prefix) if slash else ''}"
    except FieldError:
        raise FieldError(
            "The prefix is not a plain path.", "Use letters, digits and - _ . + @, without '//', '.' and '..'."
        ) from None


def kept(value: object) -> int:
    return whole_number(value, *KEPT)


def s3_url(value: object) -> str:
    return server_url(value, "https://s3.example.com")


def s3_region(value: object) -> str:
    return matching(value, S3_REGION, "This is not the name of a region.", "Write one such as eu-central-1.")


def age_recipient(value: object) -> str:
    written = text(value).strip()
    if "AGE-SECRET-KEY-" in written.upper():
        raise FieldError(
            "This is a secret age key, and only the public one belongs here.",
            "`age-keygen -y KEYFILE` prints it. If others have seen this file, make a new pair.",
        )
    if "PRIVATE KEY" in written:
        raise FieldError(
            "This is a private key, and only an age X25519 or SSH public key belongs here.",
            "`ssh-keygen -y -f KEYFILE` prints it. If others have seen this file, make a new pair.",
        )
    if match := re.fullmatch(_SSH_KEY, written):
        return _ssh_recipient(match[1], match[2])
    remedy = "Paste what `age-keygen -y KEYFILE` prints, or the line of an ssh-ed25519 or ssh-rsa key's .pub file."
    if not re.fullmatch(_X25519_KEY, written):
        raise FieldError("This is neither an age X25519 public key nor an SSH one that age can use.", remedy)
    if not _has_sound_checksum(written):
        raise FieldError("This age key has a mistyped character: its checksum is wrong.", remedy)
    return written


def _ssh_recipient(kind: str, encoded: str) -> str:
    """Without its comment. RFC 4253 gives the key as strings, each after its length."""
    damaged = FieldError("This SSH public key is damaged.", "Paste the whole line of its .pub file.")
    try:
        rest, parts = base64.b64decode(encoded, validate=True), []
    except ValueError:
        raise damaged from None
    while rest:
        if len(rest) < (end := 4 + int.from_bytes(rest[:4])):
            raise damaged
        parts.append(rest[4:end])
        rest = rest[end:]
    is_rsa = kind == "ssh-rsa"
    if len(parts) != 2 + is_rsa or parts[0] != kind.encode() or not (is_rsa or len(parts[1]) == 32):
        raise damaged
    if is_rsa and int.from_bytes(parts[2]).bit_length() < _LEAST_RSA_BITS:
        raise FieldError(f"age takes no RSA key of less than {_LEAST_RSA_BITS} bits.", "Use an ssh-ed25519 key.")
    return f"{kind} {encoded}"


def _has_sound_checksum(bech32: str) -> bool:
    """BIP 173."""
    prefix, _, digits = bech32.rpartition("1")
    codes = prefix.encode()
    remainder = 1
    for value in (*(c >> 5 for c in codes), 0, *(c & 31 for c in codes), *map(_BECH32_DIGITS.index, digits)):
        overflow, remainder = divmod(remainder << 5 | value, 1 << 30)
        for bit, term in enumerate(_BECH32_GENERATOR):
            remainder ^= term * (overflow >> bit & 1)
    return remainder == 1
