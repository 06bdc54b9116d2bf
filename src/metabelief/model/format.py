"""A model on disk: model.json and safetensors weights, and the migration from earlier formats."""

import hashlib
import re
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from metabelief.core.runtime.files import replacing, write_json

FORMAT = 2
CARD = "model.json"
_WEIGHTS = re.compile(r"weights-[0-9a-f]{12}\.safetensors")
# Parts of weights' names in format 1, and what they are called now. They are replaced in this order.
_RENAMED = {
    "part.moves.": "part.transitions.",
    "part.pays.": "part.rewards.",
    "embed_move.": "embed_transition.",
    "embed_pay.": "embed_reward.",
    "tuner.describe.": "transformer.embed_design.",
    "tuner.open.": "transformer.initial.",
    "tuner.read.": "transformer.embed_derivatives.",
    "tuner.answer.": "transformer.steps.",
    "tuner.nudges": "transformer.offsets",
    "tuner.final.": "transformer.embed_final.",
    "tuner.close.": "transformer.output.",
    "tuner.": "transformer.",
    "readout.read": "readout.embed",
    "copier.liking": "neighbours.bias",
    "copier.": "neighbours.",
    "trust": "evidence_power",
    "heads.log_settings": "hyperparameters.log_values",
    "heads.log_weight": "hyperparameters.log_weight",
}


def _weights_name(content: bytes) -> str:
    """Named by content, so that new weights never overwrite those that the present card points to."""
    return f"weights-{hashlib.sha256(content).hexdigest()[:12]}.safetensors"


def write(folder: Path, card: dict[str, Any], weights: dict[str, Tensor]) -> None:
    content = safetensors.torch.save(
        {name: tensor.detach().cpu().contiguous() for name, tensor in weights.items()}
    )
    name = _weights_name(content)
    with replacing(folder / name) as scratch:
        scratch.write_bytes(content)
    write_json(folder / CARD, {"format": FORMAT, **card, "weights": name})
    for old in folder.iterdir():
        if old.name != name and _WEIGHTS.fullmatch(old.name):
            old.unlink()


def read_weights(folder: Path, name: str, version: int) -> tuple[dict[str, Tensor], str]:
    """The weights under today's names, and their fingerprint under those that they were saved with."""
    if not _WEIGHTS.fullmatch(name):
        raise ValueError(f"{name!r} is not the name of a weights file")
    content = (folder / name).read_bytes()
    if _weights_name(content) != name:
        raise ValueError(f"{name} is truncated or altered")
    weights = saved = safetensors.torch.load(content)
    for old, new in _RENAMED.items() if version == 1 else ():
        weights = {key.replace(old, new): tensor for key, tensor in weights.items()}
    return weights, fingerprint(saved)


def fingerprint(weights: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(weights[name].detach().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
