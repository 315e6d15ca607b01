"""The suffixed and inflected numbers of Russian, Turkish, Korean and Dutch."""

import regex

from speechlab.text.verbalisation.base import Verbaliser
from speechlab.text.verbalisation.tokens import (
    Match,
    Rule,
    get_next_word,
    get_previous_word,
    join_words,
)

_SINO_KOREAN_COUNTER = r"(?:년|월|일|원|분|초|층|호|도|세|개월|주|학년|퍼센트|미터|킬로|[백천만억])"
_IRREGULAR_KOREAN_MONTHS = {"6": "유", "10": "시"}


class RussianVerbaliser(Verbaliser):
    """The rules of Russian, in which a year is an ordinal in the case of `год`."""

    masculine_units = ("$", "₽", "£", "%", "km", "cm", "mm", "kg", "mg", "ml", "°C")
    masculine_nouns = (
        r"(?:год|час|раз|человек|доллар|процент|(?:кило)?метр|миллион|миллиард)а?|день|дня|рубл[ья]"
    )

    def verbalise_year_or_quantity(self, match: Match) -> str | None:
        """Return the year before a form of `год`, or the quantity before `лет` or `рублей`."""
        next_word, preposition = get_next_word(match), get_previous_word(match).lower()
        forms = {"год": "masculine", "года": "masculine-genitive"}
        if preposition in ("в", "к"):
            forms["году"] = "masculine-locative" if preposition == "в" else "masculine-dative"
        if next_word in forms:
            ordinal = self.numbers.verbalise_ordinal(int(match[0]), forms[next_word])
            return ordinal and ordinal.removeprefix("одна ")
        if regex.fullmatch(r"лет|человек|\w+(?:ов|ей)", next_word):  # a genitive plural
            return self.verbalise_numeral(match[0])
        return super().verbalise_year_or_quantity(match)


class TurkishVerbaliser(Verbaliser):
    """The rules of Turkish, which attaches suffixes to a numeral with an apostrophe."""

    def build_rules(self) -> list[Rule]:
        """Return the rule of suffixes, followed by the common ones."""
        suffixed = r"(?P<number>\d{1,9})'(?P<suffix>\p{Ll}+)"
        return [(suffixed, self._verbalise_suffixed_number), *super().build_rules()]

    def _verbalise_suffixed_number(self, match: Match) -> str | None:
        spoken = join_words(self.verbalise_numeral(match["number"]), match["suffix"], separator="")
        return spoken and regex.sub("dört(?=[eü])", "dörd", spoken)


class KoreanVerbaliser(Verbaliser):
    """The rules of Korean. CLDR's numbers are Sino-Korean, which only some counters take."""

    def build_rules(self) -> list[Rule]:
        """Return the rule of counters, followed by the common ones."""
        counted = r"(?P<number>\d[\d,.]*) ?(?<=\d ?)(?P<counter>\p{Hangul}+)"
        return [(counted, self._verbalise_counted_number), *super().build_rules()]

    def _verbalise_counted_number(self, match: Match) -> str | None:
        numeral, counter = match["number"], match["counter"]
        is_sino_korean = len(numeral) > 2 or regex.match(_SINO_KOREAN_COUNTER, counter)
        if counter.startswith("월") and numeral in _IRREGULAR_KOREAN_MONTHS:
            return _IRREGULAR_KOREAN_MONTHS[numeral] + counter
        spoken = self.verbalise_numeral(numeral) if is_sino_korean else self.get_respelling(numeral)
        return join_words(spoken, counter)


class DutchVerbaliser(Verbaliser):
    """The rules of Dutch."""

    def build_rules(self) -> list[Rule]:
        """Return the rule of ordinals, followed by the common ones."""
        ordinal = r"(?P<number>[1-9]\d{0,2})(?:e|de|ste)"
        return [(ordinal, self._verbalise_ordinal), *super().build_rules()]

    def _verbalise_ordinal(self, match: Match) -> str | None:
        return self.numbers.verbalise_ordinal(int(match["number"]))
