"""Synthesise the demo corpus into data/demo. Requires eSpeak NG's library (Debian: espeak-ng)."""

import csv
import ctypes
import ctypes.util
import json
import random
import shutil
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import soxr
from demo_sentences import generate_mandarin_sentences, generate_swahili_sentences

DEMO_DIRECTORY = Path(__file__).parents[1] / "data" / "demo"
SAMPLE_RATE = 16000
MARGIN_S = 0.15
VOLUME = 50  # the default of 100 clips

# From eSpeak NG's speak_lib.h.
SYNCHRONOUS, PHONEME_EVENTS, UTF8, BY_CHARACTER = 2, 1, 1, 1
RATE_PARAMETER, VOLUME_PARAMETER = 1, 2
END_OF_LIST, WORD, PHONEME = 0, 1, 7


@dataclass(frozen=True)
class Voice:
    """An eSpeak NG voice variant that serves as one speaker of the corpus."""

    variant: str
    sex: str
    split: str
    sentence_count: int = 30


MANDARIN_VOICES = [
    Voice("f2", "f", "train", sentence_count=120),  # enough for a model of one speaker's prosody
    *(Voice(name, "f", "train") for name in ("f1", "f4", "f5", "Annie", "linda", "steph")),
    *(Voice(name, "m", "train") for name in ("m1", "m2", "m4", "m6", "m7", "Andy", "paul")),
    Voice("belinda", "f", "dev", sentence_count=20),
    Voice("m5", "m", "dev", sentence_count=20),
    *(Voice(name, "f", "test", sentence_count=15) for name in ("f3", "aunty")),
    *(Voice(name, "m", "test", sentence_count=15) for name in ("m3", "m8")),
]
SWAHILI_VOICE = Voice("m3", "m", "", sentence_count=150)


class Event(ctypes.Structure):
    """The `espeak_EVENT` structure."""

    _fields_ = (
        ("type", ctypes.c_int),
        ("unique_identifier", ctypes.c_uint),
        ("text_position", ctypes.c_int),
        ("length", ctypes.c_int),
        ("audio_position_ms", ctypes.c_int),
        ("sample", ctypes.c_int),
        ("user_data", ctypes.c_void_p),
        ("name", ctypes.c_char * 8),
    )


class Espeak:
    """A synchronous binding to eSpeak NG that also reports phone times."""

    def __init__(self):
        self.library = ctypes.CDLL(ctypes.util.find_library("espeak-ng"))
        self.rate = self.library.espeak_Initialize(SYNCHRONOUS, 0, None, PHONEME_EVENTS)
        signature = ctypes.CFUNCTYPE(
            ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.POINTER(Event)
        )
        self.callback = signature(self._collect_output)
        self.library.espeak_SetSynthCallback(self.callback)

    def _collect_output(self, samples, count, events):
        self.pcm += ctypes.string_at(samples, 2 * count) if count > 0 else b""
        index = 0
        while (event := events[index]).type != END_OF_LIST:
            time_s = round(MARGIN_S + event.audio_position_ms / 1000, 3)
            self.events.append((event.type, event.name.decode(errors="ignore"), time_s))
            index += 1
        return 0

    def synthesise_text(self, text, voice, words_per_minute):
        """Return samples at SAMPLE_RATE, and each word's `[phone, start_s, end_s]` list."""
        self.pcm, self.events = bytearray(), []
        if self.library.espeak_SetVoiceByName(voice.encode()):
            raise SystemExit(f"eSpeak NG has no voice {voice}")
        self.library.espeak_SetParameter(VOLUME_PARAMETER, VOLUME, 0)
        self.library.espeak_SetParameter(RATE_PARAMETER, words_per_minute, 0)
        data = text.encode()
        self.library.espeak_Synth(data, len(data) + 1, 0, BY_CHARACTER, 0, UTF8, None, None)

        pcm = np.frombuffer(self.pcm, np.int16)
        ends_s = [time_s for event_type, _, time_s in self.events if event_type == PHONEME][1:]
        ends_s.append(round(MARGIN_S + len(pcm) / self.rate, 3))
        words = []
        for event_type, name, start_s in self.events:
            if event_type == WORD:
                words.append([])
            elif event_type == PHONEME and (end_s := ends_s.pop(0)) > start_s and name[0] != "_":
                words[-1].append([name, start_s, end_s])
        samples = soxr.resample(np.float32(pcm) / 2**15, self.rate, SAMPLE_RATE)
        return np.pad(samples, round(MARGIN_S * SAMPLE_RATE)), [word for word in words if word]


def write_opus(path, samples, bit_rate):
    """Write bit-exact Ogg Opus, so that a rebuild gives the same files."""
    with av.open(str(path), "w", format="ogg", options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("libopus", rate=SAMPLE_RATE, layout="mono")
        stream.bit_rate = bit_rate
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate = SAMPLE_RATE
        container.mux(stream.encode(frame) + stream.encode(None))


def compute_word_times(words, token_phones):
    """Return `[label, start_s, end_s]` lists for the words and their tokens (pinyin syllables)."""
    labels = [token for _, word_tokens in words for token in word_tokens]
    tokens = [[label, p[0][1], p[-1][2]] for label, p in zip(labels, token_phones, strict=True)]
    word_times, offset = [], 0
    for word, word_tokens in words:
        word_times.append([word, tokens[offset][1], tokens[offset + len(word_tokens) - 1][2]])
        offset += len(word_tokens)
    return word_times, tokens


def build_corpus(espeak, language, espeak_voice, voices, generate_sentences, bit_rate):
    """Replace the language's directory with new audio, a manifest and alignments."""
    rng = random.Random(language)
    directory = DEMO_DIRECTORY / language
    shutil.rmtree(directory, ignore_errors=True)
    sentences = iter(generate_sentences(sum(voice.sentence_count for voice in voices), rng))
    rows, alignments = [], []
    for speaker_number, voice in enumerate(voices, start=1):
        speaker = f"{language[:2]}{speaker_number:02}"
        (directory / speaker).mkdir(parents=True)
        for index in range(1, voice.sentence_count + 1):
            words, punctuation = next(sentences)
            tokens = " ".join(token for _, word_tokens in words for token in word_tokens)
            samples, token_phones = espeak.synthesise_text(
                tokens + ("?" if punctuation in "?？" else "."),
                f"{espeak_voice}+{voice.variant}",
                words_per_minute=rng.randint(160, 190),
            )
            name = f"{speaker}_{index:03}"
            write_opus(directory / speaker / f"{name}.opus", samples, bit_rate)
            text = " ".join(word for word, _ in words) + punctuation
            row = {"id": name, "audio": f"{speaker}/{name}.opus", "text": text}
            word_times, syllables = compute_word_times(words, token_phones)
            phones = [phone for token in token_phones for phone in token]
            alignment = {"id": name, "words": word_times, "phones": phones}
            if language == "mandarin":
                row |= {"pinyin": tokens, "split": voice.split}
                alignment["syllables"] = syllables
            rows.append(row | {"speaker": speaker, "sex": voice.sex})
            alignments.append(json.dumps(alignment, ensure_ascii=False, separators=(",", ":")))
    with (directory / "manifest.tsv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter="\t", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    (directory / "alignments.jsonl").write_text("\n".join(alignments) + "\n", encoding="utf-8")


if __name__ == "__main__":
    synthesiser = Espeak()
    build_corpus(
        synthesiser,
        "mandarin",
        "cmn-latn-pinyin",
        MANDARIN_VOICES,
        generate_mandarin_sentences,
        14000,
    )
    build_corpus(synthesiser, "swahili", "sw", [SWAHILI_VOICE], generate_swahili_sentences, 20000)
