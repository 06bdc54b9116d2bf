"""Writes that either finish or leave what was there."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path beside `path`, which takes its place once the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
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
