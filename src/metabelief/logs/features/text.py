"""Sentence embeddings (Reimers and Gurevych, Sentence-BERT, 2019), each worked out once and kept on disk."""

import hashlib
import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CACHE = Path(
    os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "metabelief", "embeddings.sqlite"
)


def resolve(encoder: str | Path) -> str:
    """A folder's absolute path, or else the name on the model hub."""
    folder = Path(encoder).expanduser()
    return str(folder.resolve() if folder.is_dir() else encoder)


def embed(texts: Sequence[str], encoder: str) -> np.ndarray:
    """[texts, dimensions] of unit length. The encoder is loaded only for texts that the cache lacks."""
    version = _version(encoder)
    keys = {text: hashlib.sha256(f"{version}\0{text}".encode()).digest() for text in texts}
    found: dict[str, bytes] = {}
    with suppress(OSError, sqlite3.Error), closing(_cache()) as cache:  # without one, it only takes longer
        for text, key in keys.items():
            if row := cache.execute("SELECT vector FROM embeddings WHERE key = ?", [key]).fetchone():
                found[text] = row[0]
    if new := [text for text in keys if text not in found]:
        vectors = _load(encoder, version).encode(
            new, batch_size=64, normalize_embeddings=True, show_progress_bar=False
        )
        found |= {text: vector.astype("<f4").tobytes() for text, vector in zip(new, vectors, strict=True)}
        with suppress(OSError, sqlite3.Error), closing(_cache()) as cache, cache:
            cache.executemany(
                "INSERT OR REPLACE INTO embeddings VALUES (?, ?)", [(keys[text], found[text]) for text in new]
            )
    return np.stack([np.frombuffer(found[text], "<f4") for text in texts])


def _version(encoder: str) -> str:
    """What tells one encoder from another: its name, and for a folder when its files were last written."""
    files = (file for file in Path(encoder).rglob("*") if file.is_file())
    return f"{encoder} {max((file.stat().st_mtime_ns for file in files), default=0)}"


def _cache() -> sqlite3.Connection:
    CACHE.parent.mkdir(0o700, parents=True, exist_ok=True)
    cache = sqlite3.connect(CACHE, timeout=30)
    cache.execute("CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB)")
    return cache


@lru_cache(1)
def _load(encoder: str, version: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise ValueError(
            f"a feature is text, which needs an encoder: pip install 'metabelief[text]' ({error})"
        ) from None
    try:
        return SentenceTransformer(encoder, device="cpu", trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"the text encoder {encoder!r} cannot be loaded: {str(error).splitlines()[0]}"
        ) from None
