"""The `speak` command, and the `voice` commands for building a corpus."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from speechlab.cli.error_handling import print_warnings
from speechlab.cli.options import (
    AsJson,
    Checkpoint,
    Device,
    Encoding,
    Language,
    OutputDirectory,
    Respellings,
    Trust,
    load_model,
    print_json,
)
from speechlab.console import format_command
from speechlab.diagnostics import Diagnostics
from speechlab.errors import SpeechlabError, require
from speechlab.files import require_empty_directory, require_existing_path

app = typer.Typer()
voice_app = typer.Typer(help="Tools for building a voice's corpus.", no_args_is_help=True)
app.add_typer(voice_app, name="voice")

CorpusRoot = Annotated[Path, typer.Argument(help="A corpus directory or prompt file.")]
CorpusFormat = Annotated[
    str, typer.Option(help="The corpus format: festvox, ljspeech, manifest, or any other data=.")
]
Speaker = Annotated[str | None, typer.Option(help="The speaker, in a multi-speaker corpus.")]
ExtraLetters = Annotated[
    str | None, typer.Option(help="Punctuation, digits or symbols that are letters.")
]
CaseSensitive = Annotated[
    bool, typer.Option("--case-sensitive", help="Upper and lower case are different letters.")
]
SampleRate = Annotated[int, typer.Option(min=8000, max=48000, help="In Hz.")]

# The parameters that the workflows' errors name, in backticks, and their flags.
_FLAGS = {"speaker": "--speaker", "first": "--first", "last": "--last", "output_directory": "-o"}
_PRINTED_WORST_COUNT = 10


@app.command("speak")
def speak_text(
    checkpoint: Checkpoint,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .wav, .flac, .ogg or .mp3 file.")
    ],
    text: Annotated[str | None, typer.Argument(help="The text; or use --file or stdin.")] = None,
    file: Annotated[Path | None, typer.Option("--file", "-f", help="A text file.")] = None,
    speed: Annotated[float, typer.Option(help="The speaking rate factor, 0.25 to 4.")] = 1,
    pitch: Annotated[float, typer.Option(help="The pitch shift in semitones, -12 to 12.")] = 0,
    language: Language = None,
    respellings: Respellings = None,
    skip_unknown: Annotated[
        bool,
        typer.Option("--skip-unknown", help="Skip unpronounceable characters, with a warning."),
    ] = False,
    encoding: Encoding = "utf-8",
    as_json: AsJson = False,
    device: Device = "cpu",
    trust: Trust = None,
) -> None:
    """Synthesise text into an audio file."""
    import soundfile

    from speechlab.audio.output import check_output_path
    from speechlab.corpora.respellings import read_respellings
    from speechlab.text.escapes import unescape_text
    from speechlab.tts.predictor import Voice
    from speechlab.tts.result import write_speech

    check_output_path(output)
    text = _read_input_text(text, file, encoding)
    voice = load_model(Voice, checkpoint, device, trust)
    with print_warnings():
        table = read_respellings(respellings, encoding)
        normalised = voice.normalise_text(text, language, table, skip_unknown)
    write_speech(output, voice.synthesise_chunks(normalised, speed, pitch), voice.sample_rate)
    if as_json:
        duration_s = soundfile.info(output.expanduser()).duration
        fields = {"path": str(output), "text": unescape_text(normalised), "duration_s": duration_s}
        print_json(fields | voice.credit)


@voice_app.command("prompts")
def create_prompts(
    texts: Annotated[list[Path], typer.Argument(help="Text files, or directories of .txt files.")],
    output: OutputDirectory,
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="The prompt count.")] = 1000,
    prefix: Annotated[str, typer.Option(help="Ids are PREFIX_0001 and so on.")] = "prompt",
    language: Language = None,
    respellings: Respellings = None,
    extra_letters: ExtraLetters = None,
    case_sensitive: CaseSensitive = False,
    encoding: Encoding = "utf-8",
    as_json: AsJson = False,
) -> None:
    """Select readable sentences that cover the language's letter bigrams."""
    from speechlab.corpora.respellings import read_respellings
    from speechlab.tts.tools.prompts import read_text_files, select_prompts, write_prompts

    output = require_empty_directory(output)
    contents, table = read_text_files(texts, encoding), read_respellings(respellings, encoding)
    selection = select_prompts(contents, count, language, table, extra_letters, case_sensitive)
    prompts_path, page_path = write_prompts(selection.prompts, prefix, output)
    prompt_count = len(selection.prompts)
    if prompt_count < count:
        print(f"Only {prompt_count:,} sentences qualify. Add more text.", file=sys.stderr)
    if as_json:
        print_json({"path": str(prompts_path), **vars(selection), "prompts": prompt_count})
    else:
        print(
            f"{prompt_count:,} prompts, from {selection.candidates:,} candidates among "
            f"{selection.sentences:,} sentences.\nThey cover {selection.pairs_covered:,} of "
            f"{selection.pairs:,} letter bigrams, which make up {selection.share_covered:.2%} of "
            f"the text.\n{prompts_path}\n{page_path}"
        )


@voice_app.command("split")
def split_recording(
    take: Annotated[Path, typer.Argument(help="One recording of many prompts, in order.")],
    prompts: Annotated[Path, typer.Argument(help="txt.done.data, or its corpus directory.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The corpus directory, whose wav/ is filled.")
    ],
    first: Annotated[str | None, typer.Option(help="The id of the take's first prompt.")] = None,
    last: Annotated[str | None, typer.Option(help="The id of the take's last prompt.")] = None,
    cues: Annotated[
        bool | None,
        typer.Option(help="Whether a cue is spoken before each prompt. Detected by default."),
    ] = None,
    min_pause_s: Annotated[
        float, typer.Option(min=0.05, max=5, help="The shortest pause at which to split.")
    ] = 0.25,
    language: Language = None,
    respellings: Respellings = None,
    extra_letters: ExtraLetters = None,
    case_sensitive: CaseSensitive = False,
    encoding: Encoding = "utf-8",
    as_json: AsJson = False,
) -> None:
    """Split a long take into one file per prompt, and report the mismatches."""
    from speechlab.corpora.readers.festvox import UNVERIFIED_DIRECTORY
    from speechlab.tts.tools.corpus import CorpusSource
    from speechlab.tts.tools.split import split_take
    from speechlab.tts.tools.take_segmentation import MIN_PROMPTS_TO_VERIFY

    source = CorpusSource(
        prompts,
        "festvox",
        encoding,
        language,
        respellings,
        extra_letters=extra_letters,
        case_sensitive=case_sensitive,
    )
    output = output.expanduser()
    with _translate_parameter_names():
        segments, prompt_count = split_take(take, source, output, first, last, min_pause_s, cues)
    for segment in segments:
        if as_json:
            print_json(vars(segment))
        elif segment.doubt:
            print(segment.format_warning())
    warning_count = sum(bool(segment.doubt) for segment in segments)
    confident_count = len(segments) - warning_count
    summary = f"{confident_count:,} of {prompt_count:,} prompts are in {output / 'wav'}."
    if prompt_count < MIN_PROMPTS_TO_VERIFY:
        summary += (
            f" Fewer than {MIN_PROMPTS_TO_VERIFY} prompts cannot be verified acoustically, "
            "so they were matched mostly by duration."
        )
    if warning_count:
        unverified = output / UNVERIFIED_DIRECTORY
        summary += f" Listen to the others in {unverified}, and move the correct ones to wav/."
    print(summary, file=sys.stderr if as_json else sys.stdout)
    raise typer.Exit(bool(warning_count))


@voice_app.command("prepare")
def prepare_recordings(
    root: Annotated[Path, typer.Argument(help="A corpus, or a plain directory of recordings.")],
    output: OutputDirectory,
    data: CorpusFormat = "festvox",
    sample_rate: Annotated[
        int | None, typer.Option(min=8000, max=48000, help="In Hz. By default, as in training.")
    ] = None,
    speaker: Speaker = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Copy recordings as training preprocesses them: mono, resampled, normalised and trimmed."""
    from speechlab.corpora.checks import format_problems
    from speechlab.tts.tools.corpus import CorpusSource
    from speechlab.tts.tools.prepare import prepare_corpus

    root, output = require_existing_path(root, "The corpus"), require_empty_directory(output)
    source, diagnostics = CorpusSource(root, data, encoding, speaker=speaker), Diagnostics()
    with _translate_parameter_names():
        summary = prepare_corpus(source, output, sample_rate, diagnostics)
    if diagnostics.problems:
        print(format_problems(diagnostics.problems), file=sys.stderr)
    print(f"{summary.written_count:,} recordings are in {output / 'wav'}.")
    raise typer.Exit(bool(summary.failed_count) or not summary.written_count)


@voice_app.command("check")
def validate_corpus(
    root: CorpusRoot,
    data: CorpusFormat = "festvox",
    language: Language = None,
    respellings: Respellings = None,
    extra_letters: ExtraLetters = None,
    case_sensitive: CaseSensitive = False,
    speaker: Speaker = None,
    encoding: Encoding = "utf-8",
    as_json: AsJson = False,
) -> None:
    """List a corpus's errors and warnings. Exit with 1 if training would exclude anything."""
    from speechlab.corpora.checks import format_problems
    from speechlab.tts.tools.check import check_corpus
    from speechlab.tts.tools.corpus import CorpusSource, load_corpus

    source = CorpusSource(
        root, data, encoding, language, respellings, speaker, None, extra_letters, case_sensitive
    )
    with _translate_parameter_names():
        corpus, normaliser = load_corpus(source)
    errors, warnings = check_corpus(corpus, normaliser)
    for note in corpus.diagnostics.notes:
        print(note, file=sys.stderr)
    if as_json:
        fields = {"errors": [*map(asdict, errors)], "warnings": [*map(asdict, warnings)]}
        print_json({"path": str(root), **fields})
    else:
        for title, problems in (("EXCLUDED FROM TRAINING", errors), ("WARNINGS", warnings)):
            if problems:
                print(f"{title}\n{format_problems(problems)}\n")
        print(
            f"{len(corpus.utterances):,} recordings: {len(errors):,} errors, "
            f"{len(warnings):,} warnings."
        )
    raise typer.Exit(bool(errors))


@voice_app.command("rank")
def rank_utterances(
    root: Annotated[Path, typer.Argument(help="A corpus; or a run or checkpoint, for its corpus.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A directory. Default: the run's, or the current one."),
    ] = None,
    worst: Annotated[int, typer.Option(min=1, help="The number of utterances on the page.")] = 30,
    recogniser: Annotated[
        str | None,
        typer.Option(
            "--recogniser", "--recognizer", help="An ASR checkpoint, to show which words differ."
        ),
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Rank only the first N prompts.")] = None,
    data: CorpusFormat = "festvox",
    language: Language = None,
    respellings: Respellings = None,
    extra_letters: ExtraLetters = None,
    case_sensitive: CaseSensitive = False,
    speaker: Speaker = None,
    encoding: Encoding = "utf-8",
    cache_dir: Path = Path("data/cache"),
    sample_rate: SampleRate = 16000,
    as_json: AsJson = False,
    trust: Trust = None,
) -> None:
    """Rank utterances by how well the audio matches the text, to find transcription errors."""
    from speechlab.asr.predictor import Recogniser
    from speechlab.corpora.checks import format_problems
    from speechlab.pipelines.proofreading import proofread_ranking
    from speechlab.tts.tools.corpus import CorpusSource
    from speechlab.tts.tools.rank import RankingOptions, rank_corpus, write_ranking

    root = require_existing_path(root, "The corpus")
    asr_model = load_model(Recogniser, recogniser, trust=trust) if recogniser else None
    source = CorpusSource(
        root, data, encoding, language, respellings, speaker, limit, extra_letters, case_sensitive
    )
    options = RankingOptions(source, sample_rate, cache_dir, output).resolve_run()
    options.resolve_output_paths()  # fail before the analysis
    diagnostics = Diagnostics()
    with _translate_parameter_names():
        ranking = rank_corpus(options, diagnostics)
    with print_warnings():
        comparisons = proofread_ranking(asr_model, ranking) if asr_model else {}
    diffs = {utterance: (c.written, c.heard) for utterance, c in comparisons.items()}
    paths = write_ranking(ranking, options, worst, diffs)

    if diagnostics.problems:
        print(format_problems(diagnostics.problems, max_per_kind=10), file=sys.stderr)
    if not as_json:
        print("The worst utterances, by corrected MCD:", file=sys.stderr)
    for entry in ranking if as_json else ranking[::-1][:_PRINTED_WORST_COUNT]:
        utterance = entry.utterance
        fields: dict[str, Any] = {
            "path": str(utterance.audio),
            "id": utterance.id,
            "text": utterance.text,
            "seconds": entry.duration_s,
            "mcd": entry.score,
        }
        columns = [f"{entry.score:.2f}", utterance.id, utterance.text]
        if comparison := comparisons.get(utterance):
            fields["heard"] = str(comparison.heard)
            fields["differences"] = [*map(asdict, comparison.differences)]
            columns.append("; ".join(each.format_message() for each in comparison.differences))
        if as_json:
            print_json(fields)
        else:
            print(*columns, sep="\t")
    print(*paths, sep="\n", file=sys.stderr if as_json else sys.stdout)


def _read_input_text(text: str | None, file: Path | None, encoding: str) -> str:
    from speechlab.text.io import decode_text, read_text

    require(text is None or file is None, "The TEXT argument and --file are mutually exclusive.")
    if file:
        return read_text(require_existing_path(file, "--file"), encoding)
    if text is None or text == "-":
        require(
            text or not sys.stdin.isatty(), "No text: pass TEXT or --file, or pipe it to stdin."
        )
        return decode_text(sys.stdin.buffer.read(), "The input", encoding)
    if text.lower().endswith(".txt"):
        raise SpeechlabError(f"To read a file, use {format_command(['--file', text])}.")
    return text


@contextmanager
def _translate_parameter_names() -> Iterator[None]:
    """Replace the parameter names in a workflow's error with the command's flags."""
    try:
        yield
    except SpeechlabError as error:
        message = str(error)
        for parameter, flag in _FLAGS.items():
            message = message.replace(f"`{parameter}`", flag)
        error.args = (message,)
        raise
