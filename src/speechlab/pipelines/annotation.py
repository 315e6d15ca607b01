"""Automatic annotation of transcribed recordings, as a corpus for `prosody_sfc`."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import regex

from speechlab.asr.predictor import Recogniser
from speechlab.audio.io import find_files
from speechlab.audio.mel_cepstrum import HOP_S
from speechlab.console import console
from speechlab.corpora.checks import format_problems
from speechlab.corpora.lexicon import Lexicon, read_lexicon
from speechlab.corpora.praat import Label, Tier, fill_gaps, write_points, write_textgrid
from speechlab.corpora.readers.text_files import read_text_file_corpus
from speechlab.corpora.readers.textgrid import METADATA_FILES, TEST_IDS_FILE
from speechlab.corpora.record import Corpus, Utterance
from speechlab.corpora.respellings import read_respellings
from speechlab.diagnostics import Diagnostics
from speechlab.errors import SpeechlabError, require
from speechlab.files import (
    StrPath,
    require_empty_directory,
    require_existing_path,
    write_atomically,
    write_text,
)
from speechlab.parallel import map_in_threads
from speechlab.pipelines.g2p import Pronunciation, phonemise_mandarin, phonemise_text
from speechlab.pipelines.phone_alignment import SAMPLE_RATE, PhoneAligner
from speechlab.prosody.annotation.presets import Preset, load_preset
from speechlab.prosody.annotation.record import PAUSE
from speechlab.prosody.annotation.textgrid import parse_tiers
from speechlab.prosody.data import pitch
from speechlab.prosody.data.loading import ATTITUDE_BY_PUNCTUATION
from speechlab.text.io import read_text
from speechlab.text.languages import is_mandarin
from speechlab.text.orthography import Orthography
from speechlab.text.tts_normaliser import Normaliser
from speechlab.tts.data.sentences import Sentence

_MIN_FLAT_START_RECORDINGS = 20  # with fewer, an unconstrained alignment is unreliable


def annotate(
    input_directory: StrPath,
    output: StrPath,
    recogniser: Recogniser | None = None,
    language: str | None = None,
    lexicon: StrPath | None = None,
    preset: StrPath | None = None,
    respellings: StrPath | None = None,
    encoding: str = "utf-8",
) -> Corpus:
    """Write a TextGrid, a PitchTier and a copy of each transcribed recording.

    Args:
        input_directory: recordings, each with a `.txt` or `.lab` file of the same stem.
        output: the output directory, which must be empty or not exist.
        recogniser: a model of the language, whose word times constrain the alignment.
        language: an English name or ISO code. Chinese text defaults to Mandarin.
        lexicon: a pronunciation dictionary. Without one, letters or pinyin are the phones.
        preset: a prosody preset file, which defines the vowels for syllabification.
        respellings: a table of spoken forms. The default is the one in `input_directory`.
        encoding: the encoding of the text files.

    Returns:
        A corpus of the annotated utterances, whose `problems` list the excluded ones.
    """
    root = require_existing_path(input_directory, "The input directory")
    output_directory = require_empty_directory(Path(output))
    corpus = read_text_file_corpus(root, encoding)
    diagnostics = corpus.diagnostics
    orthography = Orthography.from_texts((u.text or "" for u in corpus.utterances), language)
    dictionary = None
    if lexicon:
        lexicon_path = require_existing_path(lexicon, "The lexicon")
        dictionary = read_lexicon(lexicon_path, encoding, diagnostics, orthography.fold_case)
    spoken_forms = read_respellings(Path(respellings) if respellings else None, encoding, [root])
    if not (language or dictionary) and _is_chinese_text(corpus.utterances):
        language = "Mandarin"
        diagnostics.notes.append(
            "The characters were read as Mandarin. Other languages need a lexicon."
        )
    # The TTS normaliser converts Mandarin to pinyin, which a lexicon of characters would lack.
    normaliser = Normaliser(None if is_mandarin(language) else language, spoken_forms, orthography)
    transcripts = _phonemise_transcripts(
        corpus.utterances, language, dictionary, normaliser, diagnostics
    )
    prosody_preset = load_preset(Path(preset) if preset else None, language)
    alignments = _align_utterances(transcripts, recogniser, diagnostics)

    utterances, durations_s = [], {}
    for utterance, (phones, duration_s) in alignments.items():
        path = output_directory / f"{utterance.id}.TextGrid"
        words = transcripts[utterance]
        tiers = _build_tiers(words, phones, utterance.text or "")
        if not words[0].syllables:
            try:
                tiers.insert(1, _build_syllable_tier(path, tiers, duration_s, prosody_preset))
            except SpeechlabError as error:
                diagnostics.add_problem(
                    "No syllables: give a lexicon or a preset, or correct the TextGrid", error
                )
        write_textgrid(path, tiers, duration_s)
        with write_atomically(path.with_suffix(utterance.audio.suffix)) as temporary_path:
            shutil.copyfile(utterance.audio, temporary_path)
        utterances.append(replace(utterance, annotation=path))
        durations_s[path] = duration_s
    with console.status("Estimating F0"):
        _write_pitch_tiers(utterances, durations_s)
    for path in find_files(root, (*METADATA_FILES, TEST_IDS_FILE)):
        write_text(output_directory / path.relative_to(root), read_text(path, encoding))
    return replace(corpus, utterances=utterances, language=language)


def _is_chinese_text(utterances: Sequence[Utterance]) -> bool:
    """Return whether most letters are Han characters, and none is Japanese hiragana."""
    text = "".join(utterance.text or "" for utterance in utterances)
    is_mostly_han = 2 * len(regex.findall(r"\p{Han}", text)) > len(regex.findall(r"\p{L}", text))
    return is_mostly_han and not regex.search(r"\p{Hiragana}", text)


def _phonemise_transcripts(
    utterances: Sequence[Utterance],
    language: str | None,
    lexicon: Lexicon | None,
    normaliser: Normaliser,
    diagnostics: Diagnostics,
) -> dict[Utterance, list[Pronunciation]]:
    """Return the words of each utterance whose text can be converted to phones."""
    use_pinyin = is_mandarin(language) and not lexicon
    if not (use_pinyin or lexicon):
        diagnostics.notes.append(
            "Letters were used as phones. For a non-phonemic orthography, such as English or "
            "French, that gives incorrect syllables and no stress: give a lexicon."
        )
    transcripts, script = {}, normaliser.orthography.chinese_script or "Hans"
    for utterance in utterances:
        try:
            text = normaliser(utterance.text or "")
            words = (
                phonemise_mandarin(text, script)
                if use_pinyin
                else phonemise_text(text, lexicon, utterance.text or "")
            )
            require(words, "The text has no words.")
            transcripts[utterance] = words
        except SpeechlabError as error:
            diagnostics.add_problem("Unusable transcript", f"{utterance.place}: {error}")
    return transcripts


def _align_utterances(
    transcripts: dict[Utterance, list[Pronunciation]],
    recogniser: Recogniser | None,
    diagnostics: Diagnostics,
) -> dict[Utterance, tuple[list[Label], float]]:
    """Return the phone intervals and the duration in seconds of each usable recording."""
    aligner = PhoneAligner(list(transcripts.values()), recogniser)

    def load_sentence(utterance: Utterance) -> Sentence | None:
        try:
            return aligner.prepare_sentence(utterance.read(SAMPLE_RATE), transcripts[utterance])
        except SpeechlabError as error:
            diagnostics.add_problem("Unusable recording", f"{utterance.id}: {error}")
            return None

    results = map_in_threads(load_sentence, list(transcripts), "Reading audio")
    sentences = {u: sentence for u, sentence in zip(transcripts, results, strict=True) if sentence}
    require(
        sentences, f"No recording can be annotated.\n{format_problems(diagnostics.problems, 5)}"
    )
    if len(sentences) < _MIN_FLAT_START_RECORDINGS and not recogniser:
        diagnostics.notes.append(
            f"The aligner was trained on fewer than {_MIN_FLAT_START_RECORDINGS} recordings, "
            "so the times are imprecise."
        )
    with console.status("Aligning phones"):
        alignments = aligner.align_phones(
            list(sentences.values()), [transcripts[utterance] for utterance in sentences]
        )
    return {
        utterance: (phones, round(len(sentence.features) * HOP_S, 4))
        for (utterance, sentence), phones in zip(sentences.items(), alignments, strict=True)
    }


def _build_tiers(words: list[Pronunciation], phones: list[Label], text: str) -> list[Tier]:
    """Return the word and phone tiers, and those of syllables and attitudes if they are known."""
    word_labels = _group_phones(phones, ((word.text, word.phones) for word in words))
    tiers = [Tier("words", False, word_labels), Tier("phones", False, phones)]
    if syllables := [syllable for word in words for syllable in word.syllables or []]:
        tiers.insert(1, Tier("syllables", False, _group_phones(phones, syllables)))
    if regex.search(r"\p{Sentence_Terminal}", text):
        tiers.append(_build_attitude_tier(words, word_labels))
    return tiers


def _group_phones(phones: list[Label], units: Iterable[tuple[str, list[str]]]) -> list[Label]:
    """Return an interval for each consecutive `(label, phones)` unit, spanning its phones."""
    remaining, labels = iter(phones), []
    for text, unit_phones in units:
        group = list(islice(remaining, len(unit_phones)))
        labels.append(Label(group[0].start_s, group[-1].end_s, text))
    return labels


def _build_attitude_tier(words: list[Pronunciation], word_labels: list[Label]) -> Tier:
    """Return an interval for each sentence, labelled by its final punctuation."""
    labels, start_s = [], None
    for word, label in zip(words, word_labels, strict=True):
        start_s = label.start_s if start_s is None else start_s
        if word.next_break in ATTITUDE_BY_PUNCTUATION or label is word_labels[-1]:
            labels.append(
                Label(start_s, label.end_s, ATTITUDE_BY_PUNCTUATION.get(word.next_break, "DC"))
            )
            start_s = None
    return Tier("attitude", False, labels)


def _join_elided_words(words: list[Label]) -> list[Label]:
    """Return `words` with each elided one, such as `l'`, joined to the word that it precedes."""
    joined_words: list[Label] = []
    for word in words:
        previous = joined_words[-1] if joined_words else None
        if previous and previous.text.endswith("'") and previous.end_s == word.start_s:
            joined_words[-1] = Label(previous.start_s, word.end_s, previous.text + word.text)
        else:
            joined_words.append(word)
    return joined_words


def _build_syllable_tier(path: Path, tiers: list[Tier], end_s: float, preset: Preset) -> Tier:
    """Return one syllable per vowel, syllabified as prosody training would."""
    word_tier, *other_tiers = tiers
    tiers = [replace(word_tier, labels=_join_elided_words(word_tier.labels)), *other_tiers]
    filled_tiers = [replace(tier, labels=list(fill_gaps(tier.labels, end_s))) for tier in tiers]
    annotation = parse_tiers(path, filled_tiers, preset.model_copy(update={"unit": "syllable"}))
    labels = []
    for unit in annotation.units:
        phones = [phone for phone in unit.phones if phone.text != PAUSE]
        labels.append(Label(phones[0].start_s, phones[-1].end_s, "".join(p.text for p in phones)))
    return Tier("syllables", False, labels)


def _write_pitch_tiers(utterances: list[Utterance], durations_s: dict[Path, float]) -> None:
    """Write a PitchTier beside each TextGrid, given the durations by TextGrid path.

    The recordings of a directory use one F0 range, as those of a speaker do in training.
    """
    by_directory = defaultdict(list)
    for utterance, path in zip(utterances, durations_s, strict=True):
        by_directory[path.parent].append((path, pitch.read_pitch_source(utterance.audio)))
    for entries in by_directory.values():
        range_hz = pitch.estimate_speaker_range([source for _, source in entries])
        for path, source in entries:
            times_s, f0_hz = pitch.track_audio_pitch(source.path, range_hz)
            is_voiced = f0_hz > 0
            points = times_s[is_voiced].round(5), f0_hz[is_voiced].round(2)
            write_points(path.with_suffix(".PitchTier"), "PitchTier", durations_s[path], *points)
