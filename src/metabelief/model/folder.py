"""Opening a model's folder. It holds only data, and opening it runs nothing that it names."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from metabelief.core import catalog
from metabelief.core.runtime.files import read_versioned
from metabelief.core.runtime.torch_state import Device, isolated, usable_device
from metabelief.core.spaces.space import Space, restore_space
from metabelief.model.format import CARD, FORMAT, read_weights
from metabelief.model.model import Model
from metabelief.model.network import Network


def load(
    model: str | Path | Model, *, device: Device = "cpu", network: str | type[Network] | None = None
) -> Model:
    """A shipped model by name, or the folder that training wrote. A Model passes through.

    A network of your own needs its class as `network`, or `file.py:Class`.
    """
    if isinstance(model, Model):
        return model
    device = usable_device(device)
    folder = _find(model)
    card = read_card(folder)
    try:
        loaded = _restore(folder, card, network)
    except _WrongNetwork as error:
        raise ValueError(f"the model in {folder} {error}") from None
    except KeyError as error:
        raise ValueError(f"the model in {folder} is damaged: {CARD} lacks {error}") from None
    except (AttributeError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"the model in {folder} is damaged: {' '.join(str(error).split())[:300]}") from None
    loaded.network.to(device).eval().requires_grad_(False)
    loaded.source = str(folder.resolve() if folder == Path(model).expanduser() else model)
    return loaded


def read_card(folder: Path) -> dict[str, Any]:
    return read_versioned(folder / CARD, "model card", FORMAT)


def is_users(network: str | type[Network] | None) -> bool:
    """Whether it names a network of the user's own: a class, or `file.py:Class`, as opposed to a built-in."""
    return network is not None and network not in catalog.names("network")


def build_network(name: str | type[Network], space: Space, settings: dict[str, Any]) -> Network:
    network = catalog.build("network", name, space, **settings)
    if not isinstance(network, Network):
        raise ValueError(f"{name} is not a network: it must be a subclass of metabelief.Network")
    network.origin["name"] = Path(network.origin["name"]).name  # a card travels, so it keeps no folder
    return network


class _WrongNetwork(Exception):
    """The caller's `network` does not go with the folder."""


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


def _restore(folder: Path, card: dict[str, Any], own: str | type[Network] | None) -> Model:
    described = card.pop("space")
    weights, fingerprint = read_weights(folder, card.pop("weights"), card.pop("format"))
    space = restore_space(described.pop("kind"), described)
    if not isinstance(card["prior"]["name"], str) or not isinstance(card["prior"]["settings"], dict):
        raise ValueError("its prior needs a name and settings")
    name = card["network"]["name"]
    if is_users(name) and not is_users(own):
        raise _WrongNetwork(
            f"has a network of its own, {name!r}. Opening a folder imports nothing, so pass it: network=file.py:Class"
        )
    if own not in (None, name) and not is_users(name):
        raise _WrongNetwork(f"has the built-in network {name!r}: leave out network=")
    # Initial values, soon replaced, must not use up the caller's stream.
    with isolated():
        if own is not None and is_users(own):
            try:
                network = build_network(own, space, card["network"]["settings"])
                network.load_state_dict(weights)
            except (RuntimeError, ValueError) as error:
                raise _WrongNetwork(
                    f"does not fit network={own}: {' '.join(str(error).split())[:300]}"
                ) from None
        else:
            network = catalog.rebuild("network", card["network"], space)
            network.load_state_dict(weights)
    return Model(network, space, card, saved_fingerprint=fingerprint)
