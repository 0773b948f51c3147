"""Reading a user's text file, however an editor saved it. Cheap to import, so that cached runs can use it."""

import codecs
from pathlib import Path

from shardwright.errors import Location, Problem, ShardwrightError

MAX_FILE_BYTES = 4 * 2**20

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def file_error(path: Path | str, message: str) -> ShardwrightError:
    return ShardwrightError(Problem(message, Location(str(path))))


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise file_error(path, f"cannot be read: {error.strerror}. Check the path and its permissions.") from None
    if len(data) > MAX_FILE_BYTES:
        raise file_error(path, f"is larger than the limit of {MAX_FILE_BYTES >> 20} MiB. Is it the right file?")
    return data


def decode(data: bytes, file: str) -> str:
    """The text, without a byte order mark and with `\\n` for every line end."""
    encoding = _encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        lines = data[: error.start].decode(encoding, "replace").split("\n")
        message = f"this is not {encoding.upper()} text (byte 0x{data[error.start]:02x}). Save the file as UTF-8."
        raise ShardwrightError(Problem(message, Location(file, len(lines), len(lines[-1]) + 1))) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    # YAML and JSON begin with an ASCII character, so a zero byte beside it gives UTF-16 away.
    if len(data) >= 2 and (data[0] == 0) != (data[1] == 0):
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"
