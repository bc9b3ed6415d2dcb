"""A Secret as the API server keeps it in etcd."""

import base64
from collections.abc import Iterable

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from keelwright.model.state.record import EncryptionKey

_PROTOBUF = b"k8s\0"


def is_encrypted(value: bytes) -> bool:
    return value.startswith(b"k8s:enc:")


def decrypts(value: bytes, keys: Iterable[EncryptionKey]) -> bool:
    """Whether one of `keys` opens it as the secretbox provider would, and an object comes out."""
    for key in keys:
        prefix = f"k8s:enc:secretbox:v1:{key.name}:".encode()
        if value.startswith(prefix):
            try:
                plain = SecretBox(base64.b64decode(key.secret)).decrypt(value.removeprefix(prefix))
            except CryptoError:
                continue
            return plain.startswith((_PROTOBUF, b"{"))
    return False
