"""Language presets: vowel patterns, rhythmic unit, tier names, attitudes and functions."""

import re
import unicodedata
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, PositiveFloat, ValidationError

from speechlab.errors import SpeechlabError, format_validation_error, require
from speechlab.files import get_bundled_path, require_existing_path
from speechlab.text.io import read_text
from speechlab.text.languages import get_language_code

TierRole = Literal["phones", "syllables", "words", "attitude", "speaker", "functions"]

_PRESET_BY_LANGUAGE_CODE = {"en": "english", "fr": "french", "zh": "mandarin"}
_ATTITUDE_ALIASES = {"statement": "DC", "declarative": "DC", "interrogative": "QS"}
_MAX_INHERITANCE_DEPTH = 10


class Function(BaseModel):
    """A linguistic function's display name, and whether its scope ends at its landmark."""

    model_config = ConfigDict(extra="forbid")

    name: str = ""
    left_only: bool = False


class Preset(BaseModel):
    """The settings of a language. conf/prosody/any.yaml documents each field."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    unit: Literal["syllable", "ipcg"]
    clock_s: PositiveFloat | None
    pysfc_reference_hz: PositiveFloat | None
    silence: str
    ipa_vowels: bool
    vowel: str
    weak_vowel: str
    tiers: dict[TierRole, str]
    attitudes: dict[str, str]
    functions: dict[str, Function]
    tones: dict[str, str]
    toneless: str | None
    clitics: list[str]

    def is_silence(self, phone: str) -> bool:
        """Return whether `phone` matches the `silence` pattern."""
        return _is_match(self.silence, phone)

    def is_vowel(self, phone: str) -> bool:
        """Return whether `phone` matches the `vowel` pattern and is not silence."""
        return _is_match(self.vowel, phone) and not self.is_silence(phone)

    def is_weak_vowel(self, phone: str) -> bool:
        """Return whether `phone` is the nucleus of a syllable or word that has no other vowel."""
        return _is_match(self.weak_vowel, phone)

    def is_tier(self, role: TierRole, name: str) -> bool:
        """Return whether the whole tier name matches the pattern of `role`."""
        return _is_match(f"^(?:{self.tiers[role]})$", name.strip())

    def is_left_only(self, code: str) -> bool:
        """Return whether `code` is a known function that has no right scope."""
        return code in self.functions and self.functions[code].left_only

    def find_attitude_code(self, label: str) -> str | None:
        """Return the code of an attitude's code or name, such as `questions`, or None."""
        codes = _ATTITUDE_ALIASES | {name.lower(): code for code, name in self.attitudes.items()}
        codes |= {code.lower(): code for code in self.attitudes}
        return codes.get(label.lower()) or codes.get(label.lower().removesuffix("s"))

    def format_code(self, code: str) -> str:
        """Return a function or attitude code, followed by its name if it has one."""
        name = self.functions[code].name if code in self.functions else self.attitudes.get(code)
        return f"{code} ({name})" if name else code


@lru_cache(maxsize=1 << 14)
def _is_match(pattern: str, label: str) -> bool:
    forms = (label, unicodedata.normalize("NFD", label))
    return any(re.search(pattern, form, re.IGNORECASE) for form in forms)


def load_preset(choice: str | Path | None = None, language: str | None = None) -> Preset:
    """Return a validated preset.

    Args:
        choice: the name of a built-in preset, or the path of a YAML file.
        language: selects the built-in preset if `choice` is None.
    """
    if not choice:
        language_code = (get_language_code(language) or "").partition("_")[0]
        choice = _PRESET_BY_LANGUAGE_CODE.get(language_code, "any")
    try:
        preset = Preset(**_read_settings(choice, Path(), 0))
        tier_patterns = (f"(?:{pattern})" for pattern in preset.tiers.values())
        for pattern in (preset.silence, preset.vowel, preset.weak_vowel, *tier_patterns):
            re.compile(pattern)
    except ValidationError as error:
        raise SpeechlabError(f"{choice}: {format_validation_error(error)}") from error
    except (yaml.YAMLError, re.error) as error:
        raise SpeechlabError(f"{choice}: {' '.join(str(error).split())}") from error
    return preset


def _read_settings(choice: str | Path, directory: Path, depth: int) -> dict[str, Any]:
    """Return the settings of a preset, merged over those of the preset that it extends."""
    require(
        depth < _MAX_INHERITANCE_DEPTH,
        f"{choice}: `extends` is cyclic, or chains over {_MAX_INHERITANCE_DEPTH} presets.",
    )
    path = get_bundled_path("conf") / "prosody" / f"{Path(choice).name.lower()}.yaml"
    is_root = path.stem == "any"
    if not path.exists():
        path, is_root = require_existing_path(directory / choice, "The preset"), False
    # BaseLoader keeps scalars as strings, so the function NO and the word `on` are not booleans.
    overrides = yaml.load(read_text(path), yaml.BaseLoader) or {}
    require(isinstance(overrides, dict), f"{path} must be a mapping, such as `unit: syllable`.")
    parent = overrides.pop("extends", None) or "any"
    require(isinstance(parent, str), f"{path}: `extends` must name one preset, got {parent}.")
    settings = {} if is_root else _read_settings(parent, path.parent, depth + 1)
    if "vowel" in overrides:  # the pattern is then the whole definition
        overrides.setdefault("ipa_vowels", False)
    for key, value in overrides.items():
        if isinstance(value, dict):
            value = settings.get(key, {}) | {name: item or {} for name, item in value.items()}
        settings[key] = None if value == "null" else value
    return settings
