"""A model on disk: model.json and safetensors weights. Both are data; opening them runs nothing that they name."""

import hashlib
import pkgutil
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from metabelief.core import catalog
from metabelief.core.files import read_versioned, replacing, write_json
from metabelief.model.model import Model

FORMAT = 2
CARD = "model.json"
_SPACES = {"tabular": "metabelief.core.tabular.Tabular", "features": "metabelief.core.features.Features"}
_WEIGHTS = re.compile(r"weights-[0-9a-f]{12}\.safetensors")
# Parts of weights' names in format 1, and what they are called now.
_RENAMED = {
    "part.moves.": "part.transitions.",
    "part.pays.": "part.rewards.",
    "embed_move.": "embed_transition.",
    "embed_pay.": "embed_reward.",
}


def _weights_name(content: bytes) -> str:
    """Named by content, so that new weights never overwrite those that the present card points to."""
    return f"weights-{hashlib.sha256(content).hexdigest()[:12]}.safetensors"


def save(model: Model, folder: Path) -> None:
    weights = {
        name: tensor.detach().cpu().contiguous() for name, tensor in model.network.state_dict().items()
    }
    content = safetensors.torch.save(weights)
    name = _weights_name(content)
    with replacing(folder / name) as scratch:
        scratch.write_bytes(content)
    space = {"kind": model.space.kind, **model.space.to_json()}
    write_json(folder / CARD, {"format": FORMAT, **model.card, "weights": name, "space": space})
    for old in folder.iterdir():
        if old.name != name and _WEIGHTS.fullmatch(old.name):
            old.unlink()


def load(model: str | Path | Model, *, device: str = "cpu") -> Model:
    """A shipped model by name, or the folder that training wrote. A Model passes through."""
    if isinstance(model, Model):
        return model
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise ValueError(f"device={device} needs a GPU, and torch finds none")
    folder = _find(model)
    card = read_versioned(folder / CARD, "model card", FORMAT)
    try:
        loaded = _restore(folder, card)
    except KeyError as error:
        raise ValueError(f"the model in {folder} is damaged: {CARD} lacks {error}") from None
    except (AttributeError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"the model in {folder} is damaged: {' '.join(str(error).split())[:300]}") from None
    loaded.network.to(device).eval().requires_grad_(False)
    loaded.source = str(folder.resolve() if folder == Path(model).expanduser() else model)
    return loaded


def _find(model: str | Path) -> Path:
    folder = Path(model).expanduser()
    if (folder / CARD).exists():
        return folder
    if isinstance(model, str) and model in catalog.shipped_models():
        return Path(str(files("metabelief.checkpoints") / model))
    if folder.exists():
        raise ValueError(
            f"{folder} is not a model: a model is a folder with a {CARD}, written when training ends"
        )
    catalog.check_name("model (a shipped one, or a folder)", str(model), catalog.shipped_models())
    raise ValueError(f"no such folder: {folder}")


def _restore(folder: Path, card: dict[str, Any]) -> Model:
    version = card.pop("format")
    name, described = card.pop("weights"), card.pop("space")
    if not _WEIGHTS.fullmatch(name):
        raise ValueError(f"{name!r} is not the name of a weights file")
    content = (folder / name).read_bytes()
    if _weights_name(content) != name:
        raise ValueError(f"{name} is truncated or altered")
    catalog.check_name("kind of space", described["kind"], _SPACES)
    space = pkgutil.resolve_name(_SPACES[described.pop("kind")])(**described)
    if not isinstance(card["prior"]["name"], str) or not isinstance(card["prior"]["settings"], dict):
        raise ValueError("its prior needs a name and settings")
    # Initial values, soon replaced, must not use up the caller's stream.
    with torch.random.fork_rng(devices=[]):
        network = catalog.rebuild("network", card["network"], space)
    weights = safetensors.torch.load(content)
    if version == 1:
        for old, new in _RENAMED.items():
            weights = {key.replace(old, new): tensor for key, tensor in weights.items()}
    network.load_state_dict(weights)
    return Model(network, space, card)
