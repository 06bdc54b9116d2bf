"""Writes that either finish or leave what was there."""

import json
import os
import stat
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path beside `path`, which takes its place, its mode and its group once the block ends well.

    It clears away what an earlier write to `path` left when it was killed.
    """
    path = path.resolve()  # a link stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".partial-{zlib.crc32(os.fsencode(path.name)):08x}-"
    for left in path.parent.glob(f"{prefix}*"):
        with suppress(OSError):
            left.unlink()
    scratch = path.with_name(f"{prefix}{uuid.uuid4().hex[:8]}{path.suffix}")
    old = path.stat() if path.is_file() else None
    try:
        scratch.touch(0o600 if old else 0o666)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if old:
            with suppress(AttributeError, OSError):  # not on Windows, nor to a group that the user is not in
                os.chown(scratch, -1, old.st_gid)
            with suppress(OSError):  # some file systems have no modes
                scratch.chmod(stat.S_IMODE(old.st_mode))
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_versioned(path: Path, what: str, newest: int) -> dict[str, Any]:
    """A JSON object whose `format` this release can read. `what` names it in a refusal."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f"{path} is not a readable {what}: {error}") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int) or content["format"] < 1:
        raise ValueError(f"{path} is not a {what}: it has no format version")
    if content["format"] > newest:
        raise ValueError(
            f"{path} is a {what} in format {content['format']}, newer than this release's {newest}: "
            "upgrade metabelief"
        )
    return content
