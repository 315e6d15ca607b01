"""Resolution of English language names and ISO codes to CLDR codes."""

from functools import cache

from babel import Locale
from babel.core import get_global

_NAME_ALIASES = {
    "mandarin": "zh",
    "mandarin chinese": "zh",
    "chinese (china)": "zh_CN",
    "chinese (taiwan)": "zh_TW",
    "chinese (hong kong)": "zh_HK",
    "farsi": "fa",
    "bengali": "bn",
    "tagalog": "fil",
    "azeri": "az",
    "türkçe": "tr",
}
# The subtags with which `zh` names another Chinese language than Mandarin.
_CHINESE_SUBTAGS = {"hk": "yue", "mo": "yue", "hakka": "hak", "xiang": "hsn"} | {
    code: code for code in ("yue", "nan", "hak", "wuu", "gan", "hsn", "lzh")
}


@cache
def get_language_code(language: str | None) -> str | None:
    """Return the CLDR code, such as `sw` or `pt_PT`, or None if CLDR lacks the language.

    `zh-HK` gives `yue`, since speech corpora use that tag for Cantonese.
    """
    if not language:
        return None
    names = Locale("en").languages
    codes = {name.lower(): code for code, name in names.items()} | _NAME_ALIASES
    code = codes.get(language.strip().lower(), language.strip().lower().replace("-", "_"))
    base, _, region = code.partition("_")
    if base == "zh":
        for subtag in region.lower().split("_"):
            if subtag in _CHINESE_SUBTAGS:
                return _CHINESE_SUBTAGS[subtag]
    base = get_global("language_aliases").get(base, base).partition("_")[0]
    base = "no" if base == "nb" else base
    if base not in names:
        return None
    return f"{base}_{region.upper() if len(region) == 2 else region.title()}" if region else base


def is_mandarin(language: str | None) -> bool:
    """Return whether a language name or code resolves to `zh`, in either script."""
    return (get_language_code(language) or "").partition("_")[0] == "zh"
