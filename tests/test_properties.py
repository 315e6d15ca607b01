"""Property-based tests of the parsers, losses and decoders, on inputs drawn from a fixed seed."""

import csv
import io
import itertools
import math
import struct
import unicodedata
from contextlib import suppress

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from speechlab import SpeechlabError
from speechlab.asr.decoding.beam_search import BeamSearch
from speechlab.asr.decoding.decoder import Decoder
from speechlab.asr.decoding.forced_alignment import find_unit_onsets
from speechlab.asr.decoding.greedy import extract_greedy_spikes
from speechlab.asr.models.vocabulary import Vocabulary
from speechlab.audio.io import AudioError, read_audio
from speechlab.core.viterbi import find_best_path
from speechlab.corpora.praat import Label, Tier, read_textgrid, write_textgrid
from speechlab.corpora.readers import common, festvox
from speechlab.corpora.readers.registry import read_corpus
from speechlab.corpora.tables import read_rows
from speechlab.diagnostics import Diagnostics
from speechlab.extraction.models import losses
from speechlab.nn.packing import pad_time_first
from speechlab.prosody.annotation.fpro import read_fpro
from speechlab.prosody.annotation.presets import load_preset
from speechlab.text.asr_normaliser import normalise_transcript
from speechlab.text.ngrams import read_arpa, train_kneser_ney, write_arpa
from speechlab.text.tts_normaliser import Normaliser
from speechlab.text.word_segmentation import train_language_model

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
rngs = st.integers(0, 2**32).map(np.random.default_rng)
special_tokens = st.sampled_from(
    ["007", "NA", "no", "1e5", "=A1", '"', "'", ",", ";", "|", "\\", "$", "天"]
)
letters = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=6)
phrases = st.lists(special_tokens | letters, min_size=1, max_size=4).map(
    lambda words: unicodedata.normalize("NFC", " ".join(["a", *words]))
)
ids = st.text("0123456789abNA_-", min_size=1, max_size=5)


def write_table(path, rows, delimiter, encoding="utf-8", line_terminator="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=line_terminator).writerows(rows)
    path.write_bytes(text.getvalue().encode(encoding))
    return path


csv_dialects = st.tuples(
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)


@seeded
@given(st.lists(st.tuples(ids, phrases)), csv_dialects, st.booleans())
def test_read_rows_round_trips_csv_dialects(tmp_path, rows, dialect, is_capitalised):
    header = ["ID", "Text"] if is_capitalised else ["id", "text"]
    path = write_table(tmp_path / "t.csv", [["", ""], header, [], *rows, ["", ""]], *dialect)
    actual = read_rows(Diagnostics(), path, "utf-8", ["id"])
    assert [(row["id"], row["text"]) for _, row in actual] == rows


@seeded
@given(st.dictionaries(ids, phrases, min_size=1), csv_dialects)
def test_id_tables_and_prompts_round_trip(tmp_path, texts, dialect):
    path = write_table(tmp_path / "metadata.csv", [*texts.items(), ["", ""]], *dialect)
    assert common.read_table(Diagnostics(), [path], "utf-8") == texts
    assert {p.id: p.text for p in read_corpus("ljspeech", path).prompts} == texts
    path.write_text("".join(f"{key} {text}\n" for key, text in texts.items()), dialect[1])
    assert common.read_table(Diagnostics(), [path], "utf-8") == texts
    path.write_text("".join(festvox.format_prompt_lines(texts.items())), dialect[1])
    assert {p.id: p.text for p in festvox.read_prompts(Diagnostics(), path, "utf-8")} == texts


@seeded
@given(st.lists(phrases, min_size=1, max_size=5), phrases)
def test_textgrid_labels_round_trip(tmp_path, texts, name):
    tier = Tier(name, False, [Label(n, n + 1, text) for n, text in enumerate(texts)])
    write_textgrid(tmp_path / "a.TextGrid", [tier], len(texts))
    assert read_textgrid(tmp_path / "a.TextGrid") == [tier]


@seeded
@given(st.sets(st.text(min_size=1) | st.sampled_from(["a/b", "A_b", "..", "nul", "天" * 99])))
def test_unique_file_names_are_distinct_and_inside_directory(tmp_path_factory, names):
    directory = tmp_path_factory.mktemp("names")
    for name in festvox.to_unique_file_names(names).values():
        (directory / f"{name}.wav").touch()
    assert len({path.name.casefold() for path in directory.glob("[!.]*")}) == len(names)


SYNTAX_TOKENS = [
    *("\n", "\n", " ", "\t", ",", ";", "|", '"', "(", ")", "{", "}", "[", "a.wav", "audio"),
    *("text", "start", "1", "-1", "nan", "\\data\\", "\\1-grams:", "\\end\\", "__", "SYL"),
]
# One valid file per corpus format, since random text is rarely valid.
VALID_TEXTS = {
    "manifest": "audio,text\na.wav,one",
    "ljspeech": "a|one",
    "festvox": '( a "one" )',
    "speaker_lists": "a.wav ann",
    "kaldi": "a a.wav",
    "extraction_lists": "s0c1r0n0_a a.wav",
}


def write_corpus_files(directory, text):
    """Write `text` to each file that a reader searches for, and to the audio file `a.wav`."""
    directory.mkdir(exist_ok=True)
    names = ["metadata.csv", "txt.done.data", "Train_List.txt", "wav.scp", "a.wav"]
    for name in [*names, "segments", "mix.txt", "aux.txt", "ref.txt"]:
        (directory / name).write_text(text, encoding="utf-8")


def assert_valid_corpus(corpus, directory):
    ids = [utterance.id for utterance in corpus.utterances]
    assert len(set(ids)) == len(ids)
    for utterance in corpus.utterances:
        assert utterance.audio.samefile(directory / "a.wav")
        assert 0 <= utterance.start_s < (math.inf if utterance.end_s is None else utterance.end_s)
    assert all(trial.mixture and trial.enrolment for trial in corpus.trials)
    assert all(problem.kind for problem in corpus.problems)


@pytest.mark.parametrize(("name", "text"), VALID_TEXTS.items(), ids=list(VALID_TEXTS))
def test_readers_return_one_entry_for_valid_text(name, text, tmp_path):
    write_corpus_files(directory := tmp_path / "tt", text)
    (directory / "segments").unlink()
    corpus = read_corpus(name, directory)
    assert_valid_corpus(corpus, directory)
    assert (len(corpus.utterances) + len(corpus.trials), corpus.problems) == (1, [])


@seeded
@given(st.lists(st.sampled_from(SYNTAX_TOKENS) | letters, max_size=40).map("".join))
def test_parsers_return_valid_result_or_error_with_path(tmp_path, text):
    write_corpus_files(directory := tmp_path / "tt", text)
    path, messages = directory / "metadata.csv", []
    for name in VALID_TEXTS:
        try:
            assert_valid_corpus(read_corpus(name, directory), directory)
        except SpeechlabError as error:
            messages.append(str(error))
    try:
        assert read_arpa(path).words
    except SpeechlabError as error:
        messages.append(str(error))
    try:
        assert read_fpro(path, load_preset(), "utf-8", None).units
    except SpeechlabError as error:
        messages.append(str(error))
    assert [message for message in messages if str(directory) not in message] == []
    with suppress(SpeechlabError):
        normalised = Normaliser("English", {})(text)
        assert normalised == normalised.lower()
        assert "\n" not in normalised


@seeded
@given(st.sampled_from(["WAV", "AIFF", "FLAC"]), rngs)
def test_read_audio_returns_samples_or_raises_on_corrupt_header(tmp_path, container, rng):
    path = tmp_path / "a.wav"
    soundfile.write(path, rng.uniform(-0.5, 0.5, 800), 8000, format=container)
    data = np.frombuffer(path.read_bytes(), np.uint8).copy()
    data[rng.integers(4, 54, 2)] = rng.integers(256, size=2)
    path.write_bytes(data)
    with suppress(AudioError):
        assert 0 < len(read_audio(path, 16000)) < 10**6


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [(40, 3 * 10**9, "truncated"), (24, 1, "rate is 1 Hz"), (24, 2 * 10**6, "768,000")],
)
def test_read_audio_rejects_out_of_range_header_fields(
    offset, value, message, tmp_path, write_audio
):
    data = bytearray(write_audio(tmp_path / "a.wav").read_bytes())
    struct.pack_into("<I", data, offset, value)
    (tmp_path / "a.wav").write_bytes(data)
    with pytest.raises(AudioError, match=message):
        read_audio(tmp_path / "a.wav", 16000)


def test_readers_reject_oversized_input_before_decoding(tmp_path):
    soundfile.write(tmp_path / "a.flac", np.zeros(13 * 3600 * 1000, np.int16), 1000)
    with pytest.raises(AudioError, match="12 hours"):
        read_audio(tmp_path / "a.flac", 16000)
    with (tmp_path / "m.csv").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(SpeechlabError, match="1 GiB"):
        read_corpus("manifest", tmp_path / "m.csv")


@seeded
@given(phrases)
def test_normalise_transcript_is_lower_case_and_unicode_form_invariant(text):
    normalised = normalise_transcript(text)
    assert normalise_transcript(unicodedata.normalize("NFD", f"  {text}\t")) == normalised
    assert normalised == normalised.lower().strip()


sentences = st.lists(st.lists(st.sampled_from("abcd"), min_size=1, max_size=6), min_size=1)


@seeded
@given(sentences, st.integers(2, 4))
def test_language_model_round_trips_through_arpa(tmp_path, text, order):
    model = train_kneser_ney(text, order)
    write_arpa(model, tmp_path / "m.arpa.gz")
    reloaded = read_arpa(tmp_path / "m.arpa.gz")
    assert reloaded.words == model.words
    assert reloaded.higher_order_log_probs == pytest.approx(model.higher_order_log_probs, abs=1e-4)


@seeded
@given(rngs, st.floats(0.05, 20))
def test_extraction_losses_rank_estimates_and_are_scale_invariant(rng, gain):
    target, noise = torch.from_numpy(rng.normal(size=(2, 400))).float()
    good_estimate, poor_estimate, mixture = target + 0.1 * noise, target + noise, target + 2 * noise
    for loss in ("capped_snr", "se_si_sdr"):
        assert losses.compute_objective(
            loss, good_estimate, target, mixture
        ) > losses.compute_objective(loss, poor_estimate, target, mixture)
        for reference in (target, 0 * target):
            estimate = (0 * good_estimate).requires_grad_()
            losses.compute_objective(loss, estimate, reference, mixture).backward()
            assert estimate.grad.isfinite().all()
        assert losses.compute_objective(
            loss, 0.1 * poor_estimate, 0 * poor_estimate, mixture
        ) > losses.compute_objective(loss, poor_estimate, 0 * poor_estimate, mixture)
    assert (
        abs(
            losses.compute_si_sdr(gain * poor_estimate, target)
            - losses.compute_si_sdr(poor_estimate, target)
        )
        < 0.01
    )
    scaled_score = losses.compute_capped_snr(gain * poor_estimate, gain * target, gain * mixture)
    assert abs(scaled_score - losses.compute_capped_snr(poor_estimate, target, mixture)) < 0.01


def enumerate_ctc_paths(log_probs):
    """Yield each CTC path's log-probability, collapsed labels, and the labels' start frames."""
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)):
        starts = [n for n, unit in enumerate(path) if unit and (n == 0 or unit != path[n - 1])]
        yield log_probs[range(len(path)), path].sum(), [path[n] for n in starts], starts


@seeded
@given(rngs, st.lists(st.integers(1, 2), min_size=1, max_size=3))
def test_ctc_loss_and_alignment_match_exhaustive_enumeration(rng, units):
    packed = torch.from_numpy(rng.normal(size=(12, 3))).log_softmax(1)
    log_probs = packed[7:].numpy()
    paths = list(enumerate_ctc_paths(log_probs))
    target_paths = [(score, starts) for score, labels, starts in paths if labels == units]
    padded = pad_time_first(packed, torch.tensor([7, 5]))[:, 1]
    loss = F.ctc_loss(padded, torch.tensor(units), [5], [len(units)], reduction="sum")
    assert loss == pytest.approx(-math.log(sum(math.exp(score) for score, _ in target_paths)))
    assert find_unit_onsets(log_probs, units).tolist() == max(target_paths)[1]
    assert [spike.frame for spike in extract_greedy_spikes(log_probs, "ab")] == max(paths)[2]


@seeded
@given(sentences, st.lists(st.sampled_from("abcd"), max_size=8), st.integers(1, 9))
def test_beam_search_decodes_one_hot_frames_at_any_block_size(text, tokens, block_size):
    vocabulary = Vocabulary("abcd", "chars")
    decoder = Decoder(vocabulary)
    decoder.set_language_model(train_language_model(map("".join, text), 3, False, False))
    frames = np.full((2 * len(tokens), 5), -40, np.float32)
    frames[1::2, 0] = frames[np.arange(0, len(frames), 2), vocabulary.encode_tokens(tokens)] = 0
    search = BeamSearch(decoder.get_graph(), 8)
    for start in range(0, len(frames), block_size):
        search.decode_frames(frames[start : start + block_size])
    assert "".join(word.text for word in search.get_hypotheses()[0][1]) == "".join(tokens)


@seeded
@given(rngs, st.floats(0, 3))
def test_viterbi_path_matches_exhaustive_search(rng, switch_cost):
    log_likelihoods = rng.normal(size=(5, 3))

    def score_path(path):
        return log_likelihoods[range(5), path].sum() - switch_cost * np.count_nonzero(np.diff(path))

    best_score = max(map(score_path, itertools.product(range(3), repeat=5)))
    assert score_path(find_best_path(log_likelihoods, switch_cost)) == pytest.approx(best_score)
