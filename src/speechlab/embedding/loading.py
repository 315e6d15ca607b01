"""Reading a speaker embedding model from a file or from the hub."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from speechlab.core.checkpoint import resolve_device
from speechlab.core.predictor import Component
from speechlab.embedding.embedder import SpeakerEmbedder
from speechlab.embedding.fbank import MEL_COUNT
from speechlab.errors import SpeechlabError, build_choice_error, require
from speechlab.files import StrPath, require_existing_path

DEFAULT_MODEL = "campplus"

_NO_MODEL = "none"
_PROBE_SHAPE = (2, 50, MEL_COUNT)


class HubFile(NamedTuple):
    """A file on the Hugging Face hub, at a fixed revision."""

    repository: str
    revision: str
    filename: str
    sha256: str


HUB_MODELS = {
    "campplus": HubFile(  # 3D-Speaker's CAM++, Apache-2.0
        "csukuangfj/speaker-embedding-models",
        "0743f301363dec56491a490f6d6cbc9d67f9a3bf",
        "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
        "aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2",
    )
}


def get_embedder(model_path: StrPath | None, device: str) -> SpeakerEmbedder:
    """Return `load_embedder(model_path)` on `device`. It is shared until its file changes."""
    path = require_existing_path(model_path, "The embedding model") if model_path else None
    return _load_shared_embedder(path, device, path and (path.resolve(), path.stat().st_ctime_ns))


@lru_cache(maxsize=1)
def _load_shared_embedder(path: Path | None, device: str, _cache_key: object) -> SpeakerEmbedder:
    return load_embedder(path).to(resolve_device(device))


def load_embedder(model_path: StrPath | None = None, name: str = DEFAULT_MODEL) -> SpeakerEmbedder:
    """Return the embedder of the ONNX file `model_path`, or else of the hub model `name`."""
    from speechlab.embedding.onnx_model import EmbeddingModel  # imports ONNX Runtime

    if model_path:
        path = require_existing_path(model_path, "The embedding model")
        require(path.is_file(), f"The embedding model {path} must be an ONNX file.")
        name, content = path.name, path.read_bytes()
    else:
        content = _download_model(name)
    model = EmbeddingModel.from_bytes(content, str(model_path or name))
    probe = np.random.default_rng(0).standard_normal(_PROBE_SHAPE, np.float32)
    size = model.run_inference(probe, torch.device("cpu")).shape[1]
    embedder = SpeakerEmbedder(name, size, hashlib.sha256(content).hexdigest())
    embedder.model = model
    return embedder


def resolve_embedding(
    stored: dict[str, Any] | None, has_checkpoint: bool, name: str, model_path: Path | None
) -> Component:
    """Return the arguments of `SpeakerEmbedder` and its state, for the `embedding` config group.

    Args:
        stored: the embedder's settings in the checkpoint that the run starts from. That supplies
            the weights, unless another model is requested, so its file need not exist any more.
        has_checkpoint: whether the run starts from a checkpoint.
        name, model_path: the keys that conf/embedding/none.yaml describes.
    """
    if name == _NO_MODEL and not model_path:
        return Component(None, {})
    source = model_path.name if model_path else name
    if stored and stored["source"] == source and not (model_path and model_path.exists()):
        return Component(stored, {})
    embedder = load_embedder(model_path, name)
    settings = {"source": embedder.source, "size": embedder.size, "sha256": embedder.sha256}
    return Component(settings, embedder.state_dict())


def _download_model(name: str) -> bytes:
    """Return the verified file from the hub's cache, downloading it if it is absent or damaged."""
    from huggingface_hub import hf_hub_download

    if name not in HUB_MODELS:
        raise build_choice_error("embedding", name, HUB_MODELS)
    repository, revision, filename, expected_sha256 = HUB_MODELS[name]

    def read_verified_file(**options: Any) -> bytes:
        path = hf_hub_download(repository, filename, revision=revision, **options)
        content = Path(path).read_bytes()
        actual_sha256 = hashlib.sha256(content).hexdigest()
        require(
            actual_sha256 == expected_sha256,
            f"The download of {name} has the SHA-256 {actual_sha256}, expected {expected_sha256}.",
        )
        return content

    try:
        return read_verified_file(local_files_only=True)
    except (OSError, SpeechlabError) as error:
        is_damaged = isinstance(error, SpeechlabError)
    try:
        return read_verified_file(force_download=is_damaged)
    except SpeechlabError:
        raise
    except Exception as error:  # the hub client's errors share no base class
        raise SpeechlabError(
            f"The embedding model {name} could not be downloaded ({type(error).__name__}). Fetch "
            f"https://huggingface.co/{repository}/resolve/{revision}/{filename} elsewhere, and "
            "pass it as embedding.model_path=FILE or --embedding-model FILE."
        ) from error
