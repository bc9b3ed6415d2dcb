"""Encryption in age's format, which the `age` binary on the hosts writes too."""

import os
from collections.abc import Sequence
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path

import pyrage

from keelwright.backup.archive import damaged
from keelwright.backup.streams import Filter
from keelwright.errors import Code, InputError
from keelwright.model.spec.backup import age_recipient
from keelwright.model.spec.syntax.scalars import FieldError

MAGIC = b"age-encryption.org/"
IDENTITY_VARIABLE = "KEELWRIGHT_AGE_IDENTITY"
_MOST_IDENTITY_BYTES = 1 << 20


def encryption(recipients: Sequence[str]) -> Filter:
    parsed = [_recipient(text) for text in recipients]
    return lambda source, sink: pyrage.encrypt_io(source, sink, parsed)


def decryption(identity_files: Sequence[Path], location: str) -> Filter:
    if not identity_files and (named := os.environ.get(IDENTITY_VARIABLE)):
        identity_files = [Path(named)]
    if not identity_files:
        raise InputError(
            f"{location} is encrypted.",
            f"Name the file with its age or SSH private key in --identity or ${IDENTITY_VARIABLE}.",
            code=Code.NO_IDENTITY,
        )
    identities = [identity for file in identity_files for identity in _identities(file)]

    def decrypt(source: BufferedIOBase, sink: BufferedIOBase) -> None:
        try:
            pyrage.decrypt_io(source, sink, identities)
        except (pyrage.DecryptError, OSError) as error:
            if "no matching keys" not in str(error).lower():
                raise damaged(location, f"age says: {str(error).splitlines()[0].rstrip('.')}") from None
            raise InputError(
                f"No key in {', '.join(map(str, identity_files))} opens {location}.",
                "Name the key of a recipient that it was encrypted for. If you did, the backup is damaged.",
                code=Code.WRONG_IDENTITY,
            ) from None

    return decrypt


def recipients_in(argument: str) -> list[str]:
    """A public key, or a file with one on each line. No message repeats it, since it may be a private one."""
    lines = [argument]
    # An RSA key is longer than a file's name may be.
    with suppress(OSError, RuntimeError, ValueError):
        with Path(argument).expanduser().open("rb") as stream:
            written = stream.read(_MOST_IDENTITY_BYTES).decode(errors="replace").splitlines()
        lines = [line for line in map(str.strip, written) if line and not line.startswith("#")] or [""]
    try:
        return [age_recipient(line) for line in lines]
    except FieldError as error:
        raise InputError(f"--recipient: {error.message}", f"{error.remedy} A file of such keys will do too.") from None


def _recipient(text: str) -> object:
    try:
        return (pyrage.ssh if text.startswith("ssh-") else pyrage.x25519).Recipient.from_str(text)
    except pyrage.RecipientError:
        raise InputError(
            f"age cannot encrypt for {text}.", "Use an ssh-ed25519 key, or one from `age-keygen`."
        ) from None


def _identities(file: Path) -> list[object]:
    remedy = "Name a key from `age-keygen` or `ssh-keygen`. `ssh-keygen -p -f COPY` takes the passphrase off a copy."
    if "AGE-SECRET-KEY-" in str(file) or "PRIVATE KEY-" in str(file):
        raise InputError("An age key was given in place of its file's name.", remedy)
    try:
        with file.expanduser().open("rb") as stream:
            content = stream.read(_MOST_IDENTITY_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.", remedy) from None
    # The parser's message could quote the key.
    refusal = InputError(f"{file} is not an age identity.", remedy)
    try:
        if content.lstrip().startswith(b"-----BEGIN "):
            return [pyrage.ssh.Identity.from_buffer(content)]
        lines = [line.strip() for line in content.decode().splitlines()]
        found = [pyrage.x25519.Identity.from_str(line) for line in lines if line and not line.startswith("#")]
    except (pyrage.IdentityError, ValueError):
        raise refusal from None
    if not found:
        raise refusal
    return found
