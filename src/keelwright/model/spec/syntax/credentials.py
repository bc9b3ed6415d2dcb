"""The syntax of secrets and PEM text. No message repeats a value.

Only the PEM framing is checked. `keelwright.config` parses what is inside, so that a stricter parser cannot
make a recorded file unreadable.
"""

import base64
import re

from keelwright.model.spec.syntax.scalars import FieldError, one_line, text

PEM_BEGINNING = "-----BEGIN "

_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]{1,40})-----((?:(?!-----).)*)-----END \1-----", re.DOTALL)
_ENCODED_BEGINNING = base64.b64encode(PEM_BEGINNING[:9].encode()).decode()
_KEY_LABELS = ("PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY")
_COPY_AGAIN = "Copy it again, from its BEGIN line to its END line."


def secret(value: object) -> str:
    if not (line := one_line(text(value).strip())):
        raise FieldError("The value is empty.", "Give it, or write {env: NAME} or {file: PATH}.")
    return line


def is_pem_text(written: str) -> bool:
    """As opposed to a path. Text that is damaged or encoded counts, so that it gets a fitting message."""
    return "-----" in written or "\n" in written.strip() or written.startswith(_ENCODED_BEGINNING)


def certificates(value: object) -> str:
    """Drops any private key in the same text, because certificates are not handled as secrets."""
    bodies = [body for label, body in _blocks(value) if label == "CERTIFICATE"]
    if not bodies:
        raise FieldError("The PEM text contains no certificate.", "Give the part that says BEGIN CERTIFICATE.")
    return "".join(_armoured("CERTIFICATE", body) for body in bodies)


def split_chain(pem: str) -> tuple[str, str]:
    """The first certificate in what `certificates` has returned, and the others."""
    first, end, others = pem.partition("-----END CERTIFICATE-----\n")
    return first + end, others


def private_key(value: object) -> str:
    blocks = _blocks(value)
    if any(label == "ENCRYPTED PRIVATE KEY" or ",ENCRYPTED" in body for label, body in blocks):
        raise FieldError("The key is encrypted.", "Decrypt it with `openssl pkey -in OLD -out NEW`.")
    keys = [(label, body) for label, body in blocks if label in _KEY_LABELS]
    if len(keys) != 1:
        raise FieldError(
            f"The PEM text contains {'more than one' if keys else 'no'} private key for TLS.",
            "Give the one part that says BEGIN PRIVATE KEY, BEGIN RSA PRIVATE KEY or BEGIN EC PRIVATE KEY.",
        )
    return _armoured(*keys[0])


def _blocks(value: object) -> list[tuple[str, str]]:
    written = text(value)
    if written.startswith(_ENCODED_BEGINNING):
        raise FieldError("This is PEM text in base64, as a kubeconfig holds it.", "Decode it with `base64 -d`.")
    if "-----" not in written:
        raise FieldError("This is not PEM text.", "Give text with a BEGIN line. `openssl` converts other formats.")
    blocks = _BLOCK.findall(written)
    if not len(blocks) == written.count(PEM_BEGINNING) == written.count("-----END "):
        raise FieldError("A part of the PEM text lacks its BEGIN or its END line.", _COPY_AGAIN)
    return blocks


def _armoured(label: str, body: str) -> str:
    """Normalises the line ends, which YAML, an editor or a secret store may have changed."""
    encoded = re.sub(r"\s|\\[rn]", "", body)
    try:
        base64.b64decode(encoded, validate=True)
    except ValueError:
        raise FieldError("The PEM text is damaged.", _COPY_AGAIN) from None
    lines = "".join(f"{encoded[start : start + 64]}\n" for start in range(0, len(encoded), 64))
    return f"{PEM_BEGINNING}{label}-----\n{lines}-----END {label}-----\n"
