"""Opening a model's folder. It holds only data, and opening it runs nothing that it names."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from metabelief.core import catalog
from metabelief.core.files import read_versioned
from metabelief.core.space import restore_space
from metabelief.core.torch_state import Device, isolated, usable_device
from metabelief.model.format import CARD, FORMAT, read_weights
from metabelief.model.model import Model


def load(model: str | Path | Model, *, device: Device = "cpu") -> Model:
    """A shipped model by name, or the folder that training wrote. A Model passes through."""
    if isinstance(model, Model):
        return model
    device = usable_device(device)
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
    described = card.pop("space")
    weights, fingerprint = read_weights(folder, card.pop("weights"), card.pop("format"))
    space = restore_space(described.pop("kind"), described)
    if not isinstance(card["prior"]["name"], str) or not isinstance(card["prior"]["settings"], dict):
        raise ValueError("its prior needs a name and settings")
    # Initial values, soon replaced, must not use up the caller's stream.
    with isolated():
        network = catalog.rebuild("network", card["network"], space)
    network.load_state_dict(weights)
    return Model(network, space, card, saved_fingerprint=fingerprint)
