"""Fitting of the decoder's language model and lexicon at the start of a training run."""

from importlib.metadata import version
from pathlib import Path

from torch import Tensor

from speechlab.asr.data.language_model import LanguageModelSource
from speechlab.asr.decoding.decoder import Decoder
from speechlab.core.migrations import FORMAT_VERSION
from speechlab.text.ngrams import read_arpa
from speechlab.text.word_segmentation import train_language_model
from speechlab.training.memoisation import memoise_to_disk


def fit_decoder(decoder: Decoder, source: LanguageModelSource, cache_directory: Path) -> None:
    """Set the language model of `decoder` from `source`. Existing decoding weights are kept."""
    if source.arpa_path:
        decoder.set_language_model(read_arpa(source.arpa_path, source.encoding))
        return
    vocabulary, orthography = decoder.vocabulary, decoder.vocabulary.orthography

    def build_state_dict() -> dict[str, Tensor]:
        is_mandarin = vocabulary.units != "chars"
        model = train_language_model(
            source.sentences,
            source.order or 1,
            is_mandarin,
            decoder.pronouncer.is_spaced,
            orthography.chinese_script,
        )
        new_decoder = Decoder(vocabulary)
        new_decoder.set_language_model(model)
        return new_decoder.state_dict()

    # G2P of the Mandarin word list takes seconds, which every job of a sweep would repeat.
    versions = [version(name) for name in ("speechlab", "pypinyin", "jieba", "opencc")]
    key = [
        versions,
        FORMAT_VERSION,
        vocabulary.units,
        vocabulary.symbols,
        source.order,
        source.sentences,
        orthography.to_dict(),
    ]
    state = memoise_to_disk(cache_directory, [], key, build_state_dict)
    decoder.load_state_dict(state | {"weights": decoder.tensors.get("weights", state["weights"])})
