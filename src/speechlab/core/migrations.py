"""Migration of stored data to the current format. No other module knows an older format."""

from typing import Any

FORMAT_VERSION = 2

_VOICE_TASKS = ("tts_forest", "tts_neural")
_TEXT_TASKS = ("asr_wavenet", *_VOICE_TASKS)
_FORMAT_1_ORTHOGRAPHY = {
    "extra_letters": "",
    "case_sensitive": False,
    "language": None,
    "keeps_word_punctuation": False,
    "non_final_letters": "",
    "is_unspaced": False,
    "chinese_script": None,
}


def migrate_to_current_format(stored: dict[str, Any]) -> dict[str, Any]:
    """Return `stored` in the current format, updating it in place.

    Args:
        stored: the contents of `best.ckpt` or `last.ckpt`, or a run's `config.yaml` as
            `{"format_version": ..., "config": ...}`. Only format 1 may lack the version.
    """
    if (stored.get("format_version") or 1) == 1:
        _migrate_format_1(stored)
        _add_format_1_orthography(stored)
        _pin_format_1_preset(stored)
        _add_format_1_frontend(stored)
        _add_format_1_identifier_keys(stored)
        _add_format_1_extractor_keys(stored)
        _add_format_1_voice_keys(stored)
        stored["format_version"] = 2
    return stored


def _set_weight(stored: dict[str, Any], name: str, value: Any) -> None:
    """Set a tensor of the predictor, also in the module's states that `last.ckpt` has."""
    stored["weights"][name] = value
    for key in ("state_dict", "current_model_state"):  # the second is from weight averaging
        stored.get(key, {})[f"predictor.{name}"] = value


def _migrate_format_1(stored: dict[str, Any]) -> None:
    """Add the keys that are optional in format 1, with the values that their absence implied."""
    match stored:
        case {"task": "asr_wavenet", "settings": dict(settings)}:
            settings.setdefault("blocks_ahead", None)
    match stored:
        case {"callbacks": {"Budget": dict(budget)}}:
            budget.setdefault("waiting_s", 0.0)
            stored.setdefault("completed", 0.0)
    match stored:
        case {"seen": {"recordings": recordings, "test": test} as seen}:
            seen["train_entries"], seen["test_entries"] = recordings, test
            for split in ("train", "validation", "test"):
                seen[f"{split}_audio"] = recordings.new_zeros(0, 7)
    match stored["config"]:
        case {
            "task": {"name": "asr_wavenet"},
            "data": {"units": units, "augment": dict(augment)} as data,
            "model": dict(model),
        }:
            data.setdefault("writes", units and ("chars" if units == "chars" else "units"))
            data.setdefault("lm_text", None)
            data.setdefault("lm_order", 0)
            augment.setdefault("lead_s", 0)
            model.setdefault("blocks_ahead", None)


def _add_format_1_orthography(stored: dict[str, Any]) -> None:
    """Record the fixed text rules with which every recogniser and voice was trained."""
    match stored:
        case {"task": task, "settings": dict(settings)} if task in _TEXT_TASKS:
            settings["orthography"] = dict(_FORMAT_1_ORTHOGRAPHY)
    match stored["config"]:
        case {"task": {"name": task}, "data": dict(data)} if task in _TEXT_TASKS:
            data |= {"extra_letters": None, "case_sensitive": False}
            data["orthography"] = dict(_FORMAT_1_ORTHOGRAPHY)


def _add_format_1_frontend(stored: dict[str, Any]) -> None:
    """Record that every recogniser was trained on log-mels, and on speech alone."""
    match stored["config"]:
        case {"task": {"name": "asr_wavenet"}, "data": {"augment": dict(augment)}} as config:
            config["frontend"] = {"name": "log_mel"}
            augment["nonspeech_share"] = 0


def _add_format_1_identifier_keys(stored: dict[str, Any]) -> None:
    """Record that every identifier had no embedding, and was calibrated for equal priors."""
    match stored:
        case {"task": "speaker_gmm", "settings": dict(settings), "weights": dict()}:
            import torch  # reading a run's config.yaml does not need it

            settings["impostor_odds"] = 1.0
            offsets = torch.zeros(len(settings.get("speakers", ())))
            _set_weight(stored, "calibration.speaker_offsets", offsets)
    match stored["config"]:
        case {"task": {"name": "speaker_gmm"}, "model": dict(model)} as config:
            config["embedding"] = {"name": "none", "model_path": None}
            model["impostor_odds"] = 1.0


def _add_format_1_extractor_keys(stored: dict[str, Any]) -> None:
    """Record that every extractor had dense blocks and no embedding, and ignored durations."""
    match stored:
        case {"task": "speaker_extraction", "weights": {"judge.slopes": slopes}}:
            stored["settings"] |= {"embedding": None, "convolution": "dense"}
            extended_slopes = slopes.new_zeros(4)
            extended_slopes[[0, 3]] = slopes
            _set_weight(stored, "judge.slopes", extended_slopes)
            _set_weight(stored, "judge.half_reliability_frames", slopes.new_zeros(()))
    match stored["config"]:
        case {"task": {"name": "speaker_extraction"}, "model": dict(model)} as config:
            model["convolution"] = "dense"
            config["embedding"] = {"name": "none", "model_path": None}


def _add_format_1_voice_keys(stored: dict[str, Any]) -> None:
    """Record that every voice had 25 cepstral coefficients, no learnt filter and no compression."""
    model_keys = {"compression": 0.0, "filter_steps": 0, "filter_channels": 48}
    match stored:
        case {"task": task, "settings": dict(settings), "weights": {"track_means": means}} if (
            task in _VOICE_TASKS
        ):
            settings |= model_keys | {"cepstral_order": 24}
            _set_weight(stored, "compression", means.new_zeros(()))
    match stored["config"]:
        case {"task": {"name": task}, "data": dict(data), "model": dict(model)} if (
            task in _VOICE_TASKS
        ):
            model |= model_keys
            data |= {
                "cepstral_order": 24,
                "lexicon": None,
                "recogniser": None,
                "judged_sentences": 20,
            }


def _pin_format_1_preset(stored: dict[str, Any]) -> None:
    """Make a prosody run resume with its stored preset, as the built-in ones have changed."""
    match stored:
        case {"settings": {"preset": dict(preset)}, "task": "prosody_sfc"}:
            preset["ipa_vowels"] = False
            stored["config"].get("data", {})["preset"] = dict(preset)
