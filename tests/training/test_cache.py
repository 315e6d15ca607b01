import os
from dataclasses import replace

import numpy as np
import pytest

import speechlab
from speechlab.corpora.record import Utterance
from speechlab.training.cache import FeatureCache


def test_feature_cache_recomputes_changed_or_truncated_entries(tmp_path, write_audio):
    computed_lengths = []

    def load_first_value(utterance, **settings):
        def compute_features(samples):
            computed_lengths.append(len(samples))
            return samples

        entries = FeatureCache(tmp_path / "cache", 16000, compute_features, settings).fill(
            [utterance]
        )
        return entries[utterance].load()[0]

    utterance = Utterance("a", write_audio(tmp_path / "a.wav", np.full(16000, 0.5)))
    assert load_first_value(utterance) == load_first_value(utterance) == 0.5
    load_first_value(utterance, bands=40)
    load_first_value(replace(utterance, start_s=0.5))
    assert computed_lengths == [16000, 16000, 8000]

    stat = utterance.audio.stat()
    write_audio(utterance.audio, np.full(16000, 0.25))
    os.utime(utterance.audio, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert load_first_value(utterance) == pytest.approx(0.25)

    for entry in (tmp_path / "cache").rglob("*.npy"):
        entry.write_bytes(entry.read_bytes()[:500])
    load_first_value(utterance)
    assert len(computed_lengths) == 5


def test_cache_entry_loads_row_range(tmp_path, write_audio):
    utterance = Utterance("a", write_audio(tmp_path / "a.wav"))
    cache = FeatureCache(tmp_path, 16000, lambda samples: samples.reshape(4, -1).T, {})
    for _ in ("cold", "warm"):
        entry = cache.fill([utterance])[utterance]
        np.testing.assert_array_equal(entry.load(3990, 5000), entry.load_memmap()[3990:])
    np.testing.assert_allclose(entry.load().T.ravel(), utterance.read(16000), atol=2e-4)


def test_transcript_change_invalidates_cached_language_model(
    train_tiny_recogniser, demo_utterances, tmp_path
):
    for word in ("alpha", "omega"):
        rows = [f"{u.audio},{word} {u.speaker},{u.split}" for u in demo_utterances[::20]]
        (tmp_path / "m.csv").write_text("\n".join(["audio,text,split", *rows]))
        run_directory, _ = train_tiny_recogniser(
            "data=manifest",
            f"data.root={tmp_path / 'm.csv'}",
            "data.lm_order=2",
            "trainer.max_steps=1",
            name=word,
        )
    words = speechlab.load(run_directory).decoder.get_graph().model.words
    assert "omega" in words
    assert "alpha" not in words
