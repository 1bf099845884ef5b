"""Reading users' files, and writing ours so that none is ever half written."""

import codecs
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from archsim.errors import InputError

_BYTE_ORDER_MARKS = ((codecs.BOM_UTF32_LE, "utf-32"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))


def read_bytes(path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: this is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    return data


def read_text(path: Path) -> str:
    """The text with plain line ends and spaces, whichever usual encoding it was saved in."""
    data = read_bytes(path)
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: this is not a text file. Save it as UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")


def read_json(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{error.lineno}: not valid JSON ({error.msg}). Correct it, or export the file again."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: the JSON is nested too deeply or holds an enormous number.") from None


def json_bytes(value: Any) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write a set of files. Earlier files of these names stay until all the new ones are on disk."""
    drafts: dict[Path, Path] = {}
    try:
        for path, data in contents.items():
            if path.is_dir():
                raise InputError(f"{path}: this is a folder. Name a file.")
            if path.exists() and not path.is_file():
                path.write_bytes(data)  # renaming would replace the device or pipe
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path] = path.resolve().with_name(f".{path.name}.{os.getpid()}.part")
            drafts[path].write_bytes(data)
        for path, draft in drafts.items():
            draft.replace(path.resolve())
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Choose another place.") from None
    finally:
        for draft in drafts.values():
            if os.path.exists(draft):
                draft.unlink()
