import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torchaudio.compliance import kaldi
from typer.testing import CliRunner

import speechlab
from speechlab import SpeechlabError
from speechlab.cli.app import app
from speechlab.embedding import loading
from speechlab.embedding.embedder import SpeakerEmbedder
from speechlab.embedding.loading import load_embedder

POOLING = "y = ReduceMax<axes = [1], keepdims = 0>(x)"


def write_model(path, inputs="float[batch, frames, 80] x", body=POOLING, metadata=""):
    header = f'<ir_version: 8, opset_import: ["" : 13], metadata_props: [{metadata}]>'
    onnx.save(onnx.parser.parse_model(f"{header} g ({inputs}) => (float[] y) {{ {body} }}"), path)
    return path


def compute_reference_embedding(model_path, samples):
    features = kaldi.fbank(torch.from_numpy(samples)[None], num_mel_bins=80)
    session = onnxruntime.InferenceSession(model_path)
    ((embedding,),) = session.run(None, {"x": (features - features.mean(0))[None].numpy()})
    return embedding / np.linalg.norm(embedding)


def test_embed_matches_kaldi_features_in_onnx_runtime(embedding_model_path, demo_utterances):
    utterance = demo_utterances[0]
    actual = speechlab.embed(utterance.audio, embedding_model=embedding_model_path)
    expected = compute_reference_embedding(embedding_model_path, utterance.read(16000))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(("metadata", "scale"), [('"normalize_samples" : "1"', 1), ("", 32768)])
def test_normalize_samples_selects_input_scale(metadata, scale, demo_utterances, tmp_path):
    path = write_model(tmp_path / "model.onnx", metadata=metadata)
    samples = demo_utterances[0].read(16000) / 100  # so that the log floor depends on the scale
    expected = compute_reference_embedding(path, samples * scale)
    np.testing.assert_allclose(load_embedder(path).embed(samples, 16000), expected, atol=1e-3)


@pytest.mark.parametrize("batch_size", ["batch", "1"])
def test_batched_waveforms_match_single_ones(batch_size, demo_utterances, tmp_path):
    embedder = load_embedder(write_model(tmp_path / "m.onnx", f"float[{batch_size}, T, 80] x"))
    speech = [utterance.read(16000) for utterance in demo_utterances[:7]]
    waveforms = [*(x[:16000] for x in speech), speech[0][8000:8100], np.tile(speech[1], 30)]
    expected = [embedder.embed(samples, 16000) for samples in waveforms]
    np.testing.assert_allclose(embedder.embed_waveforms(waveforms), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "float[N, 80, T] x, int64[N] length"}, r"one input of shape \[batch, frames"),
        ({"inputs": "float[N, T, 40] x"}, r"got \[\['N', 'T', 40\]\]"),
        ({"inputs": "float[N, 200, 80] x"}, "one input of shape"),
        ({"inputs": "double[N, T, 80] x"}, "cannot run"),
        ({"body": "y = Relu(x)"}, r"output of shape \[2, size\], got \[2, 50, 80\]"),
        ({"body": "y = com.microsoft.Gelu(x)"}, "custom operator com.microsoft.Gelu"),
        ({"metadata": '"sample_rate" : "8000"'}, "sample_rate=8000"),
    ],
)
def test_model_of_another_contract_gets_one_line(options, message, tmp_path):
    with pytest.raises(SpeechlabError, match=message) as error:
        load_embedder(write_model(tmp_path / "model.onnx", **options))
    assert "model.onnx" in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("length", [0, 5000])
def test_truncated_model_is_rejected(length, embedding_model_path, tmp_path):
    (tmp_path / "model.onnx").write_bytes(embedding_model_path.read_bytes()[:length])
    with pytest.raises(SpeechlabError, match="not an ONNX file, or is truncated"):
        load_embedder(tmp_path / "model.onnx")


@pytest.mark.parametrize("location", ["initializer", "subgraph"])
def test_stored_model_with_external_tensor_is_rejected(location, embedding_model_path):
    model = onnx.load(embedding_model_path)
    tensor = onnx.numpy_helper.from_array(np.zeros(4, np.float32), "outside")
    onnx.external_data_helper.set_external_data(tensor, "weights.bin")
    if location == "initializer":
        model.graph.initializer.append(tensor)
    else:
        constant = onnx.helper.make_node("Constant", [], ["c"], value=tensor)
        branch = onnx.helper.make_graph([constant], "branch", [], [])
        model.graph.node.append(onnx.helper.make_node("If", ["b"], ["z"], then_branch=branch))
    state = torch.frombuffer(bytearray(model.SerializeToString()), dtype=torch.uint8)
    with pytest.raises(SpeechlabError, match="'outside' in another file"):
        SpeakerEmbedder("stored", 64, "").load_state_dict({"_extra_state": state})


def test_embed_command_prints_unit_vectors_and_reports_silence(
    embedding_model_path, demo_utterances, write_audio, tmp_path
):
    paths = [demo_utterances[index].audio for index in (1, 2, -1)]
    paths.append(write_audio(tmp_path / "silence.wav", np.zeros(16000)))
    arguments = ["embed", *paths, "--embedding-model", embedding_model_path, "--json"]
    result = CliRunner().invoke(app, list(map(str, arguments)))
    *rows, silent_row = map(json.loads, result.stdout.splitlines())
    first, same_speaker, other_speaker = (np.array(row["embedding"]) for row in rows)
    assert first @ first == pytest.approx(1, abs=1e-4)
    assert first @ same_speaker > first @ other_speaker + 0.3
    assert "silence.wav: is silent" in silent_row["error"]
    assert result.exit_code == 1


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.content)))
        self.send_header("ETag", '"' + "e" * 64 + '"')
        self.send_header("X-Repo-Commit", loading.HUB_MODELS["campplus"].revision)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub_server(embedding_model_path, tmp_path, monkeypatch):
    """A loopback hub that serves the test model as CAM++, with an empty cache in `tmp_path`."""
    from huggingface_hub import constants

    server = HTTPServer(("127.0.0.1", 0), HubHandler)
    server.content, server.requests = embedding_model_path.read_bytes(), []
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    sha256 = hashlib.sha256(server.content).hexdigest()
    hub_file = loading.HUB_MODELS["campplus"]._replace(sha256=sha256)
    monkeypatch.setitem(loading.HUB_MODELS, "campplus", hub_file)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for name, value in {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_ETAG_TIMEOUT": 5,
        "HF_HUB_DOWNLOAD_TIMEOUT": 5,
    }.items():
        monkeypatch.setattr(constants, name, value)
    yield server
    server.shutdown()
    server.server_close()


def test_hub_model_is_downloaded_once_and_again_if_damaged(hub_server, tmp_path):
    repository, revision, filename, sha256 = loading.HUB_MODELS["campplus"]
    assert load_embedder().sha256 == sha256
    assert ("GET", f"/{repository}/resolve/{revision}/{filename}") in hub_server.requests
    hub_server.requests.clear()
    assert load_embedder().sha256 == sha256
    assert hub_server.requests == []
    next(tmp_path.rglob(filename)).write_bytes(b"damaged")
    assert load_embedder().sha256 == sha256


def test_download_with_wrong_checksum_is_rejected(hub_server):
    hub_server.content += b"\0"
    with pytest.raises(SpeechlabError, match=r"has the SHA-256 \w+, expected"):
        load_embedder()


def test_offline_download_names_file_to_fetch(hub_server, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(SpeechlabError, match=r"Fetch https://\S+\.onnx .*--embedding-model FILE"):
        load_embedder()
