"""Resolution of the `frontend` config group, by reading a model through `transformers`."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import torch
import yaml
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from speechlab.asr.encoders.frontend import ENCODER_CLASSES
from speechlab.asr.encoders.wav2vec2 import CLASS_PREFIXES
from speechlab.core.predictor import Component
from speechlab.errors import SpeechlabError, require

_LOG_MEL = "log_mel"
_OPTIONAL_WEIGHTS = ("masked_spec_embed", "decoder.")  # the front end uses neither


def resolve_frontend(
    stored: dict[str, Any] | None,
    has_checkpoint: bool,
    name: str,
    model_id: str | None,
    layers: Annotated[list[PositiveInt], Field(min_length=1)] | None,
    trainable_layers: NonNegativeInt,
    dropout: Annotated[float, Field(ge=0, lt=1)],
) -> Component:
    """Return the arguments of `PretrainedFrontend` and its pretrained weights.

    Args:
        stored: the front end's settings in the checkpoint that the run starts from, which then
            supplies the weights, so that no download is needed.
        has_checkpoint: whether the run starts from a checkpoint.

    The other arguments are the keys that conf/frontend/log_mel.yaml describes.
    """
    if name == _LOG_MEL:
        require(
            not (model_id or layers or trainable_layers or dropout),
            "frontend.model_id, layers, trainable_layers and dropout require a pretrained front "
            "end, such as frontend=whisper_base or frontend=wav2vec2.",
        )
    require(model_id or name == _LOG_MEL, f"frontend={name} requires frontend.model_id.")
    stored_source = stored["source"] if stored else None
    require(
        not has_checkpoint or stored_source == model_id,
        f"The checkpoint's front end is {stored_source or _LOG_MEL}, but this run's is "
        f"{model_id or _LOG_MEL}. Remove the frontend overrides, or train without init_from.",
    )
    if not model_id:
        return Component(None, {})
    settings, weights = (dict(stored), {}) if stored else _read_model(model_id)
    settings["layers"] = sorted(set(layers or settings["layers"]))
    layer_count = settings["architecture"]["num_hidden_layers"]
    top_layer = settings["layers"][-1]
    require(
        top_layer <= layer_count,
        f"frontend.layers must be at most {layer_count}, the depth of {model_id}, got {layers}.",
    )
    require(
        trainable_layers <= top_layer,
        f"frontend.trainable_layers must be at most {top_layer}, the last of frontend.layers, "
        f"got {trainable_layers}.",
    )
    return Component(settings | {"trainable_layers": trainable_layers, "dropout": dropout}, weights)


def _read_model(model_id: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the settings that the model determines, and its encoder's weights."""
    import transformers

    is_directory = Path(model_id).expanduser().is_dir()
    location = str(Path(model_id).expanduser()) if is_directory else model_id
    config_path = _fetch_model(model_id, partial(_get_model_file, location, "config.json"))
    model_type = _read_model_type(config_path)
    # Only these built-in classes are used, so a model's own code is never imported.
    model_class = getattr(transformers, f"{CLASS_PREFIXES.get(model_type, 'Whisper')}Model")
    options = {"dtype": torch.float32, "attn_implementation": "eager", "output_loading_info": True}
    with _suppress_transformers_log():
        model, loading = _fetch_model(
            model_id, partial(model_class.from_pretrained, location, **options)
        )
    missing_names = sorted(
        n for n in loading["missing_keys"] if not n.startswith(_OPTIONAL_WEIGHTS)
    )
    require(
        not missing_names,
        f"frontend.model_id={model_id} lacks {len(missing_names)} of the encoder's tensors, "
        f"such as {''.join(missing_names[:1])}.",
    )
    architecture = json.loads(model.config.to_json_string(use_diff=False))
    architecture = {
        key: value
        for key, value in architecture.items()
        if key[0] != "_" and key != "transformers_version" and not isinstance(value, dict)
    }
    layer_count = architecture["num_hidden_layers"] = model.config.num_hidden_layers
    depths = ENCODER_CLASSES[model_type].default_depths
    settings = {
        "source": model_id,
        "revision": None if is_directory else config_path.parent.name,
        "licence": _read_licence(location),
        "architecture": architecture,
        "layers": [max(round(depth * layer_count), 1) for depth in depths],
    }
    encoder = model.encoder if model_type == "whisper" else model
    return settings, {f"encoder.{name}": value for name, value in encoder.state_dict().items()}


def _get_model_file(location: str, name: str, local_files_only: bool) -> Path:
    from huggingface_hub import hf_hub_download

    if Path(location).is_dir():
        return Path(location, name).resolve(strict=True)
    return Path(hf_hub_download(location, name, local_files_only=local_files_only))


def _fetch_model[T](model_id: str, fetch: Callable[..., T]) -> T:
    """Return `fetch` from the disk if it succeeds there, so a cached model needs no network."""
    with suppress(OSError, ValueError):
        return fetch(local_files_only=True)
    try:
        return fetch(local_files_only=False)
    except Exception as error:  # the hub client and the weight readers share no base class
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        if Path(model_id).expanduser().is_dir():
            raise SpeechlabError(
                f"frontend.model_id={model_id} is not a model: {reason}."
            ) from error
        raise SpeechlabError(
            f"frontend.model_id={model_id} is not a directory, and could not be downloaded "
            f"({type(error).__name__}). On a machine with network access, run "
            f"`hf download {model_id} --local-dir DIR`, and set frontend.model_id=DIR."
        ) from error


def _read_model_type(config_path: Path) -> str:
    try:
        model_type = json.loads(config_path.read_bytes())["model_type"]
    except (ValueError, LookupError, TypeError) as error:
        raise SpeechlabError(f"{config_path} is not a transformers config.") from error
    require(
        model_type in ENCODER_CLASSES,
        f"{config_path} has model_type={model_type}. The supported types are "
        f"{', '.join(ENCODER_CLASSES)}; a model's own code is never run.",
    )
    return model_type


def _read_licence(location: str) -> str | None:
    """Return the `license` in the front matter of the model card, if there is one."""
    with suppress(SpeechlabError, ValueError, LookupError, TypeError, yaml.YAMLError):
        card_path = _fetch_model(location, partial(_get_model_file, location, "README.md"))
        front_matter = card_path.read_text(encoding="utf-8").split("---")[1]
        return str(yaml.safe_load(front_matter)["license"])
    return None


@contextmanager
def _suppress_transformers_log() -> Iterator[None]:
    """Hide the report of unused weights, such as those of a CTC head. Progress bars remain."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
