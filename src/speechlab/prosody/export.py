"""The workflow of `speechlab decompose`: a figure, a table, Praat tiers and resynthesised audio."""

from collections.abc import Mapping
from itertools import chain, islice
from pathlib import Path

from speechlab.corpora.readers.festvox import to_file_name
from speechlab.corpora.tables import write_csv
from speechlab.files import StrPath
from speechlab.output_log import OutputLog, generate_stems
from speechlab.plotting import FORMATS, save_figure
from speechlab.prosody.data.measurement import UNNAMED_SPEAKER
from speechlab.prosody.predictor import ProsodyModel
from speechlab.prosody.result import Decomposition

_LOGGED_SUFFIXES = (*FORMATS, "csv", "PitchTier", "DurationTier")


def export_decomposition(
    model: ProsodyModel,
    textgrid: StrPath,
    output_directory: StrPath,
    factors: Mapping[str, float] | None = None,
    *,
    audio: StrPath | None = None,
    pitch: StrPath | None = None,
    speaker: str | None = None,
    attitude: str | None = None,
    reference_hz: float | None = None,
    encoding: str = "utf-8",
) -> tuple[Decomposition, Path]:
    """Decompose one utterance, and write its figure, CSV, PitchTier, DurationTier and WAV file.

    The WAV file is written only if there is a recording. Nothing is written if any of the paths is
    a file of the user's. The keyword-only arguments are those of `ProsodyModel.decompose`.

    Args:
        factors: the scale factor of each function, as in `Decomposition.scaled`.

    Returns:
        The scaled decomposition, and the path of the files without their suffix.
    """
    factors = factors or {}
    result = model.decompose(textgrid, audio, pitch, speaker, attitude, reference_hz, encoding)
    result = result.scaled(factors)

    # The name includes every modification, so that variants can be compared, and "model", so that
    # no output is later read as the TextGrid's recording or pitch file.
    has_speaker_prefix = len(model.references_hz) > 1 and result.speaker != UNNAMED_SPEAKER
    prefixes = [to_file_name(result.speaker)] if has_speaker_prefix else []
    modifications = [speaker, f"{reference_hz:g}Hz" if reference_hz else None, attitude]
    modifications += [f"{function}x{factor:g}" for function, factor in factors.items()]
    suffixes = [to_file_name(modification) for modification in modifications if modification]
    directory, source = Path(output_directory).expanduser(), Path(textgrid).expanduser()
    log = OutputLog(directory)
    # A TextGrid with the same stem in another directory must not replace this one's files.
    stems = chain([result.id], islice(generate_stems(source), 1, None))
    names = (".".join([*prefixes, stem, "model", *suffixes]) for stem in stems)
    name = next(name for name in names if not log.has_other_source(f"{name}.csv", source))

    for suffix in _LOGGED_SUFFIXES:
        log.require_replaceable(f"{name}.{suffix}")
    if result.audio:
        result.resynthesise(directory / f"{name}.wav")
    figure = result.figure()
    for suffix in FORMATS:
        save_figure(figure, directory, name, [suffix])
        log.add_entry(f"{name}.{suffix}")
    write_csv(result.table, directory / f"{name}.csv")
    log.add_entry(f"{name}.csv", source)
    result.save_pitch_tier(directory / f"{name}.PitchTier")
    result.save_duration_tier(directory / f"{name}.DurationTier")
    return result, directory / name
