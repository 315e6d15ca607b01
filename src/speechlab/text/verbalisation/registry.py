"""Selection of a language's verbalisation rules."""

from collections.abc import Mapping

from speechlab.text.numbers import NumberVerbaliser
from speechlab.text.verbalisation import other_languages
from speechlab.text.verbalisation.base import Verbaliser
from speechlab.text.verbalisation.chinese import ChineseVerbaliser
from speechlab.text.verbalisation.english import EnglishVerbaliser
from speechlab.text.verbalisation.german import GermanVerbaliser
from speechlab.text.verbalisation.romance import FrenchVerbaliser, RomanceVerbaliser

_VERBALISERS: dict[str, type[Verbaliser]] = {
    "de": GermanVerbaliser,
    "en": EnglishVerbaliser,
    "es": RomanceVerbaliser,
    "fr": FrenchVerbaliser,
    "it": RomanceVerbaliser,
    "ko": other_languages.KoreanVerbaliser,
    "nl": other_languages.DutchVerbaliser,
    "pt": RomanceVerbaliser,
    "ru": other_languages.RussianVerbaliser,
    "tr": other_languages.TurkishVerbaliser,
    "yue": ChineseVerbaliser,
    "zh": ChineseVerbaliser,
}


def build_verbaliser(code: str | None, respellings: Mapping[str, str]) -> Verbaliser:
    """Return the verbaliser of the CLDR language `code`, with the `respellings` of numbers."""
    numbers = NumberVerbaliser.from_language_code(code)
    return _VERBALISERS.get(numbers.base if numbers else "", Verbaliser)(numbers, respellings)
