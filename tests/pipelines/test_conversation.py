import numpy as np
import soundfile

import speechlab
from speechlab.asr.decoding.output_formats import format_transcript
from speechlab.asr.scoring import count_errors
from speechlab.cli.launch import hydra_main
from speechlab.corpora.splits import get_normalised_text
from speechlab.pipelines.conversation import who_said_what


def test_transcribe_labels_speakers_in_text_srt_and_vtt(
    trained_asr_run, utterances_by_speaker, run_command, tmp_path
):
    first, second = utterances_by_speaker.values()
    rows = [f"{u.audio},Ann <A>" for u in first[:20]] + [f"{u.audio},007" for u in second[:20]]
    (tmp_path / "m.csv").write_text("\n".join(["audio,speaker", *rows]))
    overrides = ["data=manifest", f"data.root={tmp_path / 'm.csv'}", "logger.mode=disabled"]
    hydra_main.launch_training(
        ["task=speaker_gmm", *overrides, f"hydra.run.dir={tmp_path / 'gmm'}"]
    )
    turns, audio_path = [first[25], second[25], first[26]], tmp_path / "conversation.wav"
    soundfile.write(audio_path, np.concatenate([u.read(16000) for u in turns]), 16000)

    arguments = ["transcribe", trained_asr_run, audio_path, "--speakers", tmp_path / "gmm"]
    lines = run_command(*arguments).splitlines()
    speakers, texts = zip(*(line.split(": ") for line in lines), strict=True)
    assert speakers == ("Ann <A>", "007", "Ann <A>")
    assert count_errors(zip(map(get_normalised_text, turns), texts, strict=True)).rate < 0.15
    assert f"\n007: {texts[1]}\n" in run_command(*arguments, "--format", "srt")
    assert f"\n<v Ann &lt;A&gt;>{texts[0]}\n" in run_command(*arguments, "--format", "vtt")


def test_extraction_lowers_cer_and_suppresses_absent_target(
    recogniser, format_1_directory, utterances_by_speaker
):
    extractor = speechlab.load(format_1_directory / "extraction.ckpt")
    targets, interferers = utterances_by_speaker.values()
    options = {"extractor": extractor, "enrolment": [u.audio for u in targets[-3:]]}
    mixture_pairs, extracted_pairs, absent_transcripts = [], [], []
    for target, interferer in zip(targets[:10], interferers, strict=False):
        sources = [utterance.read(16000) for utterance in (target, interferer)]
        mixture = sum(np.resize(s, len(sources[0])) / s.std() / 20 for s in sources), 16000
        reference = get_normalised_text(target)
        mixture_pairs.append((reference, recogniser.transcribe(mixture).text))
        extracted_pairs.append((reference, who_said_what(recogniser, mixture, **options).text))
        absent_transcripts.append(who_said_what(recogniser, interferer.audio, **options))
    assert count_errors(extracted_pairs).rate < count_errors(mixture_pairs).rate
    assert sum(not t.text and not format_transcript(t, "srt") for t in absent_transcripts) >= 7


def test_transcribe_diarize_numbers_speakers_in_subtitles(
    trained_asr_run, utterances_by_speaker, embedding_model_path, run_command, tmp_path
):
    first, second = utterances_by_speaker.values()
    turns = [first[21:24], second[21:24], first[25:28]]
    samples = np.concatenate([u.read(16000) for turn in turns for u in turn])
    soundfile.write(tmp_path / "meeting.wav", samples, 16000)
    arguments = ["transcribe", trained_asr_run, tmp_path / "meeting.wav", "--diarize"]
    arguments += ["--embedding-model", embedding_model_path, "--num-speakers", "2"]
    lines = run_command(*arguments).splitlines()
    speakers, texts = zip(*(line.split(": ") for line in lines), strict=True)
    assert speakers == ("speaker_1", "speaker_2", "speaker_1")
    references = ("".join(map(get_normalised_text, turn)) for turn in turns)
    assert count_errors(zip(references, texts, strict=True)).rate < 0.2
    assert "\n<v speaker_2>" in run_command(*arguments, "--format", "vtt")
