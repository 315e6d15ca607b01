"""The scanner that verbalises or rejects each numeric token, and the rules of all languages."""

import datetime
from collections.abc import Mapping
from decimal import Decimal
from functools import cached_property
from typing import ClassVar

import regex

from speechlab.text.escapes import escape_rejected_token
from speechlab.text.numbers import CURRENCY_CODES, MEASUREMENT_UNITS, NumberVerbaliser
from speechlab.text.verbalisation.tokens import (
    DASH,
    LETTER,
    MINUS,
    NUMBER,
    SPACE,
    TOKEN,
    UNSIGNED,
    Match,
    Rule,
    compile_rule,
    get_next_word,
    get_previous_word,
    is_followed_by,
    is_preceded_by,
    join_words,
)

YEARS = range(1000, 2100)
ISO_DATE = r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)"
DAY_FIRST_DATE = r"(?P<day>\d\d?)(?P<separator>[./])(?P<month>\d\d?)(?P=separator)(?P<year>\d{4})"
HOUR = r"(?P<hour>[01]?\d|2[0-3])"
MINUTE = r"(?P<minute>[0-5]\d)"

_CURRENCY_CODE = "|".join(CURRENCY_CODES)
_UNIT = "|".join(map(regex.escape, MEASUREMENT_UNITS))
_PREFIXED_AMOUNT = (
    rf"(?P<minus>{MINUS})?(?P<unit>[%\p{{Sc}}]|{_CURRENCY_CODE}){SPACE}?"
    rf"(?P<number>{DASH}?{UNSIGNED})"
)
_SUFFIXED_AMOUNT = rf"(?P<number>{NUMBER}){SPACE}?(?P<unit>\p{{Sc}}|{_CURRENCY_CODE}|{_UNIT})"
# After a number these abbreviate a unit or a scale, which a voice would read as a word.
_ABBREVIATED_UNIT = regex.compile(
    r"[mglhkKMB]|bn|mn|Mio|Mrd|Mds?|km|lbs?|oz|ft|hrs?|млн|млрд|тыс|гг?|км|кг|руб"
)
_MAX_QUANTITY_DIGITS = 9  # a longer ungrouped numeral may be a telephone number
_MIN_IDENTIFIER_DIGITS = 16

# The languages in which `7.` is an ordinal, and those in which a date's day or year is one.
_DOTTED_ORDINAL_LANGUAGES = "bs cs da de et fi fo hr hu is kl lb lv nn no pl se sk sl sr tr"
_ORDINAL_DAY_LANGUAGES = (
    "ar be bg bs cs cy da de et fa fi fo hr is kk kl ky lb lt lv mk nn no pl ru se sk sl sr sv uk"
)
_ORDINAL_YEAR_LANGUAGES = "be bg bs hr lt lv mk pl ru sr uk"
# The languages that read 1984 as "nineteen (hundred) eighty-four".
_PAIRED_YEAR_LANGUAGES = "af da de en fo hi is lb ne nl nn no sv"
_PAIRED_YEARS = range(1100, 2000)
# The numerals whose form before a noun differs from CLDR's, although it lists no other gender.
_ATTRIBUTIVE_NUMERALS = {"ar": r"\d*(?:[3-9٣-٩]|10|١٠)", "hu": r"(?:\d*[1-9])?2|\d+02"}
# The prepositions that put a following numeral into a case other than its counting form.
_CASE_GOVERNING_WORDS = {
    "ru": "без|более|менее|больше|меньше|до|для|из|ко?|между|над|об?|"
    "около|от|перед|при|свыше|со?|у",
    "uk": "без|близько|від|для|до|зі?|із|між|над|о|перед|при",
    "pl": "bez|dla|do|ku|między|nad|od|około|po|przed|przy|u|we?|ze?",
    "cs": "bez|do|ke?|kolem|mezi|od|po|při|před|se?|u|ze?",
}
# In Swahili, 1 to 5 and 8 take the class prefix of the noun before them, as in `watu wawili`.
_SWAHILI_PREFIXED_NOUN = regex.compile(r"(?!mara$)(?:wa|ki|ch|v[iy]|m)\w+")
_COMPOUNDING_LANGUAGES = "af da de en nl nn no sv"  # as in `5-year-old`


class Verbaliser:
    """Replaces each token that contains a digit with words, or marks it as rejected.

    The first rule whose pattern matches a whole token decides. A token that no rule matches is
    rejected, so no part of a token is ever verbalised alone. Subclasses add a language's rules.

    Args:
        numbers: CLDR's rules for the language, or None if only `respellings` apply.
        respellings: the spoken forms of numbers and amounts, and templates such as `$#`.
    """

    # The units that are masculine nouns, and a pattern of other masculine nouns.
    masculine_units: ClassVar[tuple[str, ...]] = ()
    masculine_nouns: ClassVar[str] = "(?!)"
    # A pattern of the lower-case words after which a number is a year.
    year_cues: ClassVar[str] = "in|i|sinds|jaar|år|sedan|siden|árið"

    def __init__(self, numbers: NumberVerbaliser | None, respellings: Mapping[str, str]) -> None:
        self._numbers, self.respellings = numbers, respellings

    @property
    def numbers(self) -> NumberVerbaliser:
        """CLDR's rules. Only the rules of `build_rules` may use them."""
        assert self._numbers is not None
        return self._numbers

    def verbalise_text(self, text: str) -> str:
        """Return `text` with each numeric token replaced by words or by its escaped form."""
        parts, position = [], 0
        while token := TOKEN.search(text, position):
            parts.append(text[position : token.start()])
            replacement, position = self._verbalise_token(token)
            parts.append(replacement)
        return "".join(parts) + text[position:]

    def build_rules(self) -> list[Rule]:
        """Return the rules that require CLDR's data, in order of precedence."""
        rules: list[Rule] = []
        if self.is_language_in(_DOTTED_ORDINAL_LANGUAGES):
            rules.append((r"(?P<number>\d{1,4})\.(?![\d.])", self.verbalise_dotted_number))
        if self.is_language_in(_COMPOUNDING_LANGUAGES):
            compound = rf"(?P<number>{UNSIGNED})-(?P<word>{LETTER}{{3,}}(?:-{LETTER}+)*)"
            rules.append((compound, self._verbalise_compound))
        return [
            *rules,
            (rf"(?>\d+(?: \d+)+)(?!{SPACE}?(?:\p{{Sc}}|{_UNIT}))", self.verbalise_digit_groups),
            (r"(?P<word>\p{Lu}+|mp)(?P<number>\d{1,3})", self._verbalise_model_name),
            (r"(?P<number>[2-6])(?P<word>[DG])", self._verbalise_compound),
        ]

    def is_language_in(self, codes: str) -> bool:
        """Return whether the language is among the space-separated `codes`."""
        return self.numbers.base in codes.split()

    def get_respelling(self, numeral: str) -> str | None:
        """Return the table's spoken form of `numeral`, with or without its digit grouping."""
        ungrouped = regex.sub(r"[,\s](?=\d{3}(?!\d))", "", numeral)
        return self.respellings.get(numeral) or self.respellings.get(ungrouped)

    def verbalise_numeral(self, numeral: str) -> str | None:
        """Return a quantity in its counting form, regardless of its context."""
        if (respelling := self.get_respelling(numeral)) or not self._numbers:
            return respelling
        if numeral.isdecimal() and (int(numeral[0]) == 0 or len(numeral) >= _MIN_IDENTIFIER_DIGITS):
            return self.numbers.verbalise_digits(numeral)
        value = self.numbers.parse_number(numeral)
        return None if value is None else self.numbers.verbalise_cardinal(value)

    def verbalise_number(self, match: Match) -> str | None:
        """Return a bare number, unless the adjacent words call for a form that no rule gives."""
        numeral, next_word = match[0], get_next_word(match)
        if (
            self.get_respelling(numeral)
            or not self._numbers
            or regex.fullmatch(r"0\d{2,}", numeral)
        ):
            return self.verbalise_numeral(numeral)
        value = self.numbers.parse_number(numeral)
        if value is None or self._has_ambiguous_context(match):
            return None
        if numeral.isdecimal():
            if len(numeral) > _MAX_QUANTITY_DIGITS:
                is_ambiguous = len(numeral) < _MIN_IDENTIFIER_DIGITS and int(numeral[-3:]) != 0
                return None if is_ambiguous else self.verbalise_numeral(numeral)
            if int(value) in YEARS:
                return self.verbalise_year_or_quantity(match)
            if value <= 31 and self.is_month(next_word):
                return self.verbalise_day(int(value))
        if self._agrees_with_previous_word(match, numeral):
            return None
        attributive_pattern = _ATTRIBUTIVE_NUMERALS.get(self.numbers.base, "(?!)")
        if next_word and regex.fullmatch(attributive_pattern, numeral):
            return None
        if next_word and self.numbers.depends_on_gender(value):
            is_masculine = regex.fullmatch(self.masculine_nouns, next_word)
            return self.numbers.verbalise_cardinal(value, "masculine") if is_masculine else None
        return self.verbalise_numeral(numeral)

    def verbalise_year_or_quantity(self, match: Match) -> str | None:
        """Return a number in `YEARS`, or None if its two readings differ and either is possible."""
        value = int(match[0])
        if self.is_language_in(_ORDINAL_YEAR_LANGUAGES):
            is_round_quantity = value == 1000
            return self.verbalise_numeral(match[0]) if is_round_quantity else None
        if value not in _PAIRED_YEARS or not self.is_language_in(_PAIRED_YEAR_LANGUAGES):
            return self.verbalise_numeral(match[0])
        year = self.numbers.verbalise_year(value)
        if year == self.numbers.verbalise_cardinal(value):  # CLDR lacks the paired form
            return None
        previous_word = get_previous_word(match)
        is_cued = regex.fullmatch(self.year_cues, previous_word.lower())
        is_year = is_cued or self.is_month(previous_word)
        if is_year or value % 100 == 0 or not self.may_be_counted_noun(get_next_word(match)):
            return year
        return self.verbalise_uncued_year(value)

    def may_be_counted_noun(self, word: str) -> bool:
        """Return whether a number before `word` may be a quantity."""
        return bool(word)

    def verbalise_uncued_year(self, value: int) -> str | None:
        """Return a number that may be a year, but precedes a possible noun."""
        return None

    def is_month(self, word: str) -> bool:
        """Return whether `word` is the full or abbreviated name of a month."""
        return word.lower() in self.numbers.month_numbers

    def verbalise_day(self, day: int) -> str | None:
        """Return the day before a month's name."""
        if self.is_language_in(_ORDINAL_DAY_LANGUAGES):
            return None
        return self.numbers.verbalise_cardinal(day)

    def parse_date(self, match: Match) -> datetime.date | None:
        """Return the date in the groups `year`, `month` and `day`, or None if it is invalid."""
        try:
            date = datetime.date(int(match["year"]), int(match["month"]), int(match["day"]))
        except ValueError:
            return None
        return date if date.year in YEARS else None

    def get_month_name(self, date: datetime.date) -> str:
        """Return the month's name, in the form that it has in a date."""
        return self.numbers.locale.months["format"]["wide"][date.month].lower()

    def verbalise_dotted_number(self, match: Match) -> str | None:
        """Return `7.` as the end of a sentence, or as an ordinal that has only one form."""
        value, next_word = int(match["number"]), get_next_word(match)
        if respelling := self.get_respelling(match["number"]):
            return f"{respelling}."
        is_year = value in YEARS and not self.is_language_in(_ORDINAL_YEAR_LANGUAGES)
        if (is_year and not next_word.islower()) or is_followed_by(
            match, r"[\p{Pe}\p{Pf}\p{Pi}\"']*[^\S\n]*(?:\n\s*\n|\s*\Z)"
        ):
            number = compile_rule(r"\d+").match(match.string, match.start())
            return join_words(self.verbalise_number(number), ".") if number else None
        if next_word.islower() and not is_year and self.is_language_in("hu tr"):
            return self.numbers.verbalise_ordinal(value)
        return None

    def verbalise_digit_groups(self, match: Match) -> str | None:
        """Return numbers that are separated by spaces: one grouped number, or a short list."""
        groups = match[0].split()
        if self.numbers.parse_number(match[0]) is None:
            is_list = all(len(group) <= 2 for group in groups)
            return join_words(*map(self.verbalise_numeral, groups)) if is_list else None
        may_be_telephone_number = len(groups) >= 3 and len(groups[0]) == 3 and int(groups[-1])
        return None if may_be_telephone_number else self.verbalise_number(match)

    def verbalise_amount(self, match: Match) -> str | None:
        """Return a number with its currency, percent sign or measurement unit."""
        minus = match.groupdict().get("minus") or ""
        is_prefixed = match.start("unit") < match.start("number")
        if is_prefixed and self._numbers and get_next_word(match).lower() in self._scale_words:
            return None  # in `$5 millones`, the currency is spoken after the next word
        if is_prefixed and _ABBREVIATED_UNIT.fullmatch(get_next_word(match)):
            return None
        if self._numbers and self._follows_case_governing_word(match):
            return None
        return self.verbalise_quantity(minus + match["number"], match["unit"])

    def verbalise_quantity(self, numeral: str, unit: str) -> str | None:
        """Return `numeral` and `unit` in words, in the language's order."""
        spoken = self.verbalise_numeral(numeral)
        value = self.numbers.parse_number(numeral) if self._numbers else None
        template = self.get_unit_template(unit, value)
        if (
            not self.get_respelling(numeral)
            and value is not None
            and self.numbers.depends_on_gender(value)
        ):
            spoken = self.inflect_for_unit(value, unit)
        return spoken and template and template.replace("#", f" {spoken} ")

    def inflect_for_unit(self, value: Decimal, unit: str) -> str | None:
        """Return `value` in the gender of `unit`, or None if that gender is unknown."""
        is_masculine = unit in self.masculine_units
        return self.numbers.verbalise_cardinal(value, "masculine") if is_masculine else None

    def get_unit_template(self, unit: str, value: Decimal | None) -> str | None:
        """Return the spoken form of `unit`, with `#` for the number. Respellings come first."""
        if template := self.respellings.get(f"{unit}#") or self.respellings.get(f"#{unit}"):
            return template
        if unit in self.respellings:
            return f"# {self.respellings[unit]}"
        return None if value is None else self.numbers.build_unit_template(unit, value)

    @cached_property
    def _scale_words(self) -> set[str]:
        return self.numbers.scale_words | {"lakh", "lakhs", "crore", "crores"}

    @cached_property
    def _rules(self) -> list[Rule]:
        return [
            *(self.build_rules() if self._numbers else []),
            (_PREFIXED_AMOUNT, self.verbalise_amount),
            (_SUFFIXED_AMOUNT, self.verbalise_amount),
            (NUMBER, self.verbalise_number),
        ]

    def _verbalise_token(self, token: Match) -> tuple[str, int]:
        """Return the replacement of `token`, and the index at which scanning continues."""
        text, start = token.string, token.start()
        is_code = token[0] in CURRENCY_CODES and is_followed_by(token, rf"{SPACE}\d")
        if not (is_code or any(map(str.isdecimal, token[0]))):
            return token[0], token.end()
        for pattern, verbalise in self._rules:
            if match := compile_rule(pattern).match(text, start):
                spoken = self.respellings.get(match[0]) or verbalise(match)
                return f" {spoken or escape_rejected_token(match[0])} ", match.end()
        if token[0] in self.respellings:
            return f" {self.respellings[token[0]]} ", token.end()
        # In `COVID-19` and `mid-1990s`, the rest after the word is a token of its own.
        if word := regex.match(rf"(?:{LETTER}+[-‐‑])+(?=\d)", token[0]):
            return f"{word[0][:-1]} ", start + word.end()
        return f" {escape_rejected_token(token[0])} ", token.end()

    def _has_ambiguous_context(self, match: Match) -> bool:
        """Return whether a bare number is part of a range or a measurement that has no rule."""
        is_range_end = not match[0][0].isdecimal() and is_preceded_by(match, r"\d\p{Han}{0,2}\s*")
        has_feet_or_inches = is_followed_by(match, "['\"”]") and not is_preceded_by(
            match, r"(?:^|[\s\p{Ps}])['\"“„«][^\n\"”]{0,400}"
        )
        next_word = get_next_word(match)
        has_unit = _ABBREVIATED_UNIT.fullmatch(next_word) and not is_followed_by(match, r"\s*\w+'")
        return bool(is_range_end or has_feet_or_inches or has_unit)

    def _agrees_with_previous_word(self, match: Match, numeral: str) -> bool:
        """Return whether the word before `numeral` inflects it in a way that CLDR does not give."""
        if self.is_language_in("sw") and regex.fullmatch(r"\d{0,2}[1-58]", numeral):
            previous_word = get_previous_word(match).lower()
            is_noun = _SWAHILI_PREFIXED_NOUN.fullmatch(previous_word)
            return bool(is_noun) and not self.is_month(previous_word)
        return self._follows_case_governing_word(match)

    def _follows_case_governing_word(self, match: Match) -> bool:
        pattern = _CASE_GOVERNING_WORDS.get(self.numbers.base, "(?!)")
        return bool(regex.fullmatch(pattern, get_previous_word(match).lower()))

    def _verbalise_compound(self, match: Match) -> str | None:
        value = self.numbers.parse_number(match["number"])
        if value is None or self.numbers.depends_on_gender(value) or self.is_month(match["word"]):
            return None
        return join_words(self.verbalise_numeral(match["number"]), match["word"])

    def _verbalise_model_name(self, match: Match) -> str | None:
        if match["word"] in CURRENCY_CODES:
            return self.verbalise_quantity(match["number"], match["word"])
        return join_words(match["word"], self.verbalise_numeral(match["number"]))
