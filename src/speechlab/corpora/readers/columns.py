"""The column names that other toolkits use, and the report of columns that are not read."""

from collections.abc import Collection, Iterable

from speechlab.corpora.record import Corpus
from speechlab.corpora.tables import compact_column_name

# Each tuple is in order of precedence.
AUDIO_COLUMNS = (
    *("audio", "audio_filepath", "audio_path", "audio_file", "path"),
    *("file", "file_name", "wav", "wav_filename", "recording"),
    *("file_path", "wav_path", "wav_file", "audio_filename"),
)
TEXT_COLUMNS = (
    *("text", "sentence", "transcript", "transcription"),
    *("normalized_text", "normalised_text", "text_normalized", "normalized_transcription"),
    *("raw_text", "text_original", "raw_transcription", "wrd", "words"),
)
SPEAKER_COLUMNS = ("speaker", "speaker_id", "client_id", "spk", "spk_id", "speaker_name")
ID_COLUMNS = ("id", "utterance_id", "utt_id")


def find_columns(columns: Collection[str], aliases: Iterable[str]) -> list[str]:
    """Return the `columns` that match `aliases`, in the order of `aliases`.

    Case, spaces and punctuation are ignored.
    """
    return [
        column
        for alias in map(compact_column_name, aliases)
        for column in columns
        if compact_column_name(column) == alias
    ]


def report_unread_columns(corpus: Corpus, names: Iterable[str]) -> None:
    """Set `corpus.unread_columns` to the distinct `names`, and add one note that lists them."""
    corpus.unread_columns = list(dict.fromkeys(names))
    if corpus.unread_columns:
        corpus.notes.append(
            f"These columns are not read: {', '.join(map(repr, corpus.unread_columns))}."
        )
