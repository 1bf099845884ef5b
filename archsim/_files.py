"""Reading users' files, and writing ours so that none is ever half written."""

import gzip
import io
import json
import math
import os
import zlib
from collections.abc import Mapping
from pathlib import Path

from archsim._ledger import check_outputs, is_stream, note_input
from archsim.errors import InputError, UnavailableError

MOST_TEXT_BYTES = 2**28

_GZIP = b"\x1f\x8b"
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "mac_roman"]
"""The first that fits is taken. A guess by likelihood would misread some short UTF-8 files."""


def read_bytes(path: Path, most: int | None = None) -> bytes:
    note_input(path)
    try:
        size = path.stat().st_size
        most = most or max(size, MOST_TEXT_BYTES)  # a pipe or device has no size, and may have no end
        if size > most:
            raise _too_large(path, most)
        with path.open("rb") as file:
            data = file.read() if path.is_file() else file.read(most + 1)
    except OSError as error:
        raise UnavailableError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if len(data) > most:
        raise _too_large(path, most)
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: this is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    return data


def _too_large(path: Path, most: int) -> InputError:
    return InputError(f"{path}: holds more than {most // 2**20} MiB, the most that is read. Give a smaller file.")


def _unzipped(data: bytes, path: Path, most: int) -> bytes:
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(most + 1)
    except (OSError, EOFError, zlib.error):
        raise InputError(f"{path}: this is not a whole gzip file. Download or compress it again.") from None
    if len(data) > most:
        raise _too_large(path, most)
    return data


def read_text(path: Path, most: int = MOST_TEXT_BYTES) -> str:
    """The text with plain line ends and spaces, whichever usual encoding it was saved in."""
    data = read_bytes(path, most)
    if data.startswith(_GZIP):
        data = _unzipped(data, path, most)
    text = data.decode() if data.isascii() else _decoded(data)  # which spares most runs an import
    if "\0" in text:
        raise InputError(f"{path}: this is not a text file. Save it as UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")


def _decoded(data: bytes) -> str:
    from charset_normalizer import from_bytes

    fitting = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    return str(min(fitting, key=lambda match: _ENCODINGS.index(match.encoding)))


def read_json(path: Path) -> object:
    text = read_text(path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{error.lineno}: not valid JSON ({error.msg}). Correct it, or export the file again."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: the JSON is nested too deeply or holds an enormous number.") from None


def json_bytes(value: object) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"


def stamp(path: Path) -> tuple[int, ...] | None:
    """Changes whenever the file does. None if there is no such file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write a set of files, none of which is an input. Earlier ones stay until all the new ones are on disk."""
    check_outputs(contents)
    drafts: dict[Path, Path] = {}
    try:
        for path, data in contents.items():
            if is_stream(path):
                path.write_bytes(data)  # renaming would replace the device or pipe
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path] = Path(os.path.realpath(path)).with_name(f".{path.name}.{os.getpid()}.part")
            drafts[path].write_bytes(data)
        for path, draft in drafts.items():
            draft.replace(os.path.realpath(path))
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Choose another place.") from None
    finally:
        for draft in drafts.values():
            if os.path.exists(draft):
                draft.unlink()
