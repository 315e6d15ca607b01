import numpy as np
import onnxruntime
import pytest

import speechlab
from speechlab.audio.io import read_audio
from speechlab.speaker_id.export import export_identifier


@pytest.mark.slow
def test_export_matches_default_model_without_underflow(default_run, speaker_recordings, tmp_path):
    model = speechlab.load(default_run[0])
    samples = read_audio(speaker_recordings[0][12], 16000)
    export_identifier(model, tmp_path, [samples])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (speaker,), scores, _ = session.run(None, {"samples": samples})
    expected = model.identify(samples, 16000)
    assert model.speakers[speaker] == expected.speaker == "1"
    np.testing.assert_allclose(scores, [expected.scores[s] for s in model.speakers], atol=0.01)
