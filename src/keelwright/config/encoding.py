"""From the bytes that an editor saved to text with plain line ends."""

import codecs
import re

from keelwright.config.mistake import UnreadableError

# UTF-32 comes first, because its little-endian mark begins with UTF-16's. Without a mark, the zero bytes
# around the first character tell the encoding, as in section 5.2 of the YAML specification.
_BEGINNINGS = (
    (re.escape(codecs.BOM_UTF32_LE) + b"|[^\0]\0\0\0", "utf-32-le"),
    (re.escape(codecs.BOM_UTF32_BE) + b"|\0\0\0[^\0]", "utf-32-be"),
    (re.escape(codecs.BOM_UTF16_LE) + b"|[^\0]\0", "utf-16-le"),
    (re.escape(codecs.BOM_UTF16_BE) + b"|\0[^\0]", "utf-16-be"),
)


def decode(saved: bytes) -> str:
    encoding = next((name for beginning, name in _BEGINNINGS if re.match(beginning, saved)), "utf-8")
    try:
        return _tidy(saved.decode(encoding))
    except UnicodeDecodeError as error:
        line = _tidy(saved[: error.start].decode(encoding, "replace")).count("\n") + 1
        raise UnreadableError(
            line, f"This line is not valid {encoding.upper()} text.", "Save the file as UTF-8."
        ) from None


def _tidy(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))
