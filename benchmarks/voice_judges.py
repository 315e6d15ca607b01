"""The models that judge synthetic speech: two for its quality, and two for its words."""

import functools

import numpy as np
import regex
import torch
from rapidfuzz.distance import Levenshtein
from speechmos import dnsmos
from transformers import AutoProcessor, Wav2Vec2ForCTC, WhisperForConditionalGeneration

from speechlab.tts.judges import predict_opinion_score

SAMPLE_RATE = 16000
WHISPER, WAV2VEC2 = "openai/whisper-base", "facebook/wav2vec2-base-960h"
BATCH_SIZE = 20
DNSMOS_WINDOW = 144_160  # samples
DNSMOS_RMS = 0.05


@functools.cache
def load_model(model_class, name):
    return AutoProcessor.from_pretrained(name), model_class.from_pretrained(name).eval()


def split_words(text):
    text = text.lower().replace("-", " ").replace("ё", "е")
    return regex.sub(r"[^\p{L}\p{N}'\s]", "", text).split()


def transcribe_with_whisper(clips, language):
    processor, model = load_model(WhisperForConditionalGeneration, WHISPER)
    for start in range(0, len(clips), BATCH_SIZE):
        batch = processor(
            clips[start : start + BATCH_SIZE], sampling_rate=SAMPLE_RATE, return_tensors="pt"
        )
        max_tokens = 40 if language == "en" else 100
        tokens = model.generate(
            batch.input_features, language=language, task="transcribe", max_new_tokens=max_tokens
        )
        yield from processor.batch_decode(tokens, skip_special_tokens=True)


def transcribe_with_wav2vec2(clips):
    processor, model = load_model(Wav2Vec2ForCTC, WAV2VEC2)
    for samples in clips:
        inputs = processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_values
        yield processor.decode(model(inputs).logits[0].argmax(-1))


def compute_wer(references, hypotheses, language):
    """Return the word error rate, with each sentence's errors capped at its length."""

    def tokenise_text(text):
        if language == "en":  # unifies numbers, contractions and spellings
            text = load_model(WhisperForConditionalGeneration, WHISPER)[0].tokenizer.normalize(text)
        return split_words(text)

    pairs = [
        (tokenise_text(a), tokenise_text(b)) for a, b in zip(references, hypotheses, strict=True)
    ]
    errors = sum(min(Levenshtein.distance(a, b), len(a)) for a, b in pairs)
    return errors / sum(len(reference) for reference, _ in pairs)


def compute_dnsmos(clips):
    """Return the mean overall score of the joined clips, in windows that do not overlap."""
    samples = np.concatenate(clips)
    samples = np.clip(samples * DNSMOS_RMS / samples.std(), -1, 1)
    windows = samples[: len(samples) // DNSMOS_WINDOW * DNSMOS_WINDOW].reshape(-1, DNSMOS_WINDOW)
    return float(np.mean([dnsmos.run(window, SAMPLE_RATE)["ovrl_mos"] for window in windows]))


def judge_quality(clips):
    scores = [predict_opinion_score(samples, SAMPLE_RATE) for samples in clips]
    return {
        "distill_mos": np.mean(scores),
        "distill_mos_standard_error": np.std(scores) / len(scores) ** 0.5,
        "dnsmos": compute_dnsmos(clips),
    }


@torch.inference_mode()
def judge_words(clips, texts, language):
    scores = {"whisper_wer": compute_wer(texts, transcribe_with_whisper(clips, language), language)}
    if language == "en":
        scores["wav2vec2_wer"] = compute_wer(texts, transcribe_with_wav2vec2(clips), language)
    return scores
