"""Parsing of numerals, and the words for numbers and units, from Unicode CLDR's data."""

import unicodedata
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Self

import regex
from babel import Locale, UnknownLocaleError
from babel import numbers as cldr
from babel.units import format_unit
from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

# A symbol of several currencies is verbalised as the word that their names have in common.
_CURRENCIES = {
    "$": ("USD", "CAD"),
    "£": ("GBP", "GIP"),
    "€": ("EUR",),
    "₹": ("INR", "PKR"),
    "₽": ("RUB", "BYN"),
    "₦": ("NGN",),
    "₩": ("KRW",),
    "₫": ("VND",),
    "฿": ("THB",),
    "₺": ("TRY",),
    "₴": ("UAH",),
}
CURRENCY_CODES = ("USD", "EUR", "GBP", "CHF", "JPY", "CNY", "INR", "CAD", "AUD", "KES", "NGN")
MEASUREMENT_UNITS = {
    "%": "concentr-percent",
    "km/h": "speed-kilometer-per-hour",
    "mph": "speed-mile-per-hour",
    "km": "length-kilometer",
    "cm": "length-centimeter",
    "mm": "length-millimeter",
    "kg": "mass-kilogram",
    "mg": "mass-milligram",
    "ml": "volume-milliliter",
    "°C": "temperature-celsius",
    "°F": "temperature-fahrenheit",
}
_GENDERS = ("masculine", "feminine", "neuter", "common")
_MAX_CORRECT_VALUES = {"am": 10}  # CLDR's Amharic for 21 is "two ten one"
_MAX_FRACTION_DIGITS = 30


class NumberVerbaliser:
    """Converts numbers to words in the language with the CLDR code `code`.

    Every method returns None where CLDR has no correct form.
    """

    def __init__(self, code: str) -> None:
        self.base = code.partition("_")[0]
        supported_languages = RbnfEngine.get_supported_languages()
        self.rules = RbnfEngine.for_language(code if code in supported_languages else self.base)
        self.locale = Locale("en")
        for name in (self.base, code):
            with suppress(UnknownLocaleError, ValueError):
                self.locale = Locale.parse(name)
        self._formatted: dict[tuple[str, str | None], str | None] = {}
        self.has_locale = self.locale.language == self.base

    @classmethod
    def from_language_code(cls, code: str | None) -> Self | None:
        """Return a verbaliser, or None if the language has no rule-based number format."""
        is_supported = code and code.partition("_")[0] in RbnfEngine.get_supported_languages()
        return cls(code) if code and is_supported else None

    @cached_property
    def month_numbers(self) -> dict[str, int]:
        """The month number of each full or abbreviated month name, in lower case."""
        return {
            name.lower().rstrip("."): number
            for context in ("format", "stand-alone")
            for width in ("wide", "abbreviated")
            for number, name in self.locale.months[context][width].items()
        }

    @cached_property
    def scale_words(self) -> set[str]:
        """The words for powers of ten, such as `million` and `Millionen`, in lower case."""
        formats = self.locale.compact_decimal_formats["long"].values()
        patterns = " ".join(entry.pattern for entries in formats for entry in entries.values())
        return set(regex.findall(r"[\p{L}\p{M}]+", patterns.lower()))

    def parse_number(self, numeral: str) -> Decimal | None:
        """Return the value of a signed, grouped or decimal `numeral` in this locale."""
        if numeral.isdecimal():
            return Decimal(numeral)
        point = regex.escape(cldr.get_decimal_symbol(self.locale))
        separator = rf"(?P<separator>(?!{point})[.,'\p{{Zs}}])"
        # Groups have three digits. The Indian system has two in all but the last.
        groups = r"(?:\d{3}(?P=separator))*\d{3}"
        indian_groups = r"\d{1,2}(?:,\d\d)+,\d{3}" if point != "," else "(?!)"
        integer = rf"\d+|(?!0)(?:\d{{1,3}}{separator}{groups}|{indian_groups})"
        match = regex.fullmatch(
            rf"(?P<minus>[^\d.,])?(?P<integer>{integer})?(?:(?:{point}|٫)(?P<fraction>\d+))?",
            numeral,
        )
        if not match or len(match["fraction"] or "") > _MAX_FRACTION_DIGITS:
            return None
        # Spanish has a decimal comma in Spain and a decimal point in Mexico.
        is_regional = self.base == "es" and not self.locale.territory
        if is_regional and regex.fullmatch(r"\D?[1-9]\d{0,2},\d{3}", numeral):
            return None
        digits = regex.sub(r"\D", "", match["integer"] or "0")
        fraction = f".{match['fraction']}" if match["fraction"] else ""
        return Decimal(("-" if match["minus"] else "") + digits + fraction)

    def verbalise_cardinal(self, value: int | Decimal, gender: str | None = None) -> str | None:
        """Return `value` in its counting form, or in the form for a noun of `gender`."""
        integer = int(value)
        if abs(integer) >= 10**15 or self._is_ambiguous(abs(integer)):
            return None
        ruleset = gender and f"spellout-cardinal-{gender}"
        spoken_integer = self.format_number(integer, ruleset)
        if value == integer:
            return spoken_integer
        spoken = self.format_number(value, ruleset)
        return None if spoken == spoken_integer else spoken  # the rules round 1.000000001

    def verbalise_digits(self, numeral: str) -> str | None:
        """Return the digits of `numeral` one by one."""
        digits = regex.findall(r"\d", numeral)
        words = [self.format_number(unicodedata.digit(digit)) for digit in digits]
        return " ".join(filter(None, words)) if all(words) else None

    def verbalise_ordinal(self, value: int, form: str = "") -> str | None:
        """Return the ordinal in the CLDR ruleset `spellout-ordinal-FORM`, or else the plain one."""
        return self.format_number(value, f"spellout-ordinal-{form}".rstrip("-"))

    def verbalise_year(self, value: int) -> str | None:
        """Return `value` as a year, such as `nineteen eighty-four`."""
        return self.format_number(value, "spellout-numbering-year")

    def depends_on_gender(self, value: int | Decimal) -> bool:
        """Return whether the counting form of an integer is wrong for nouns of some gender."""
        if abs(int(value)) >= 10**15 or value != int(value):
            return False
        forms = {self.format_number(int(value), f"spellout-cardinal-{name}") for name in _GENDERS}
        return bool(forms - {None, self.format_number(int(value))})

    def build_unit_template(self, symbol: str, value: Decimal) -> str | None:
        """Return the spoken form of a currency or unit `symbol`, with `#` for the number.

        `value` selects the plural form.
        """
        if not self.has_locale:
            return None
        if symbol in MEASUREMENT_UNITS:
            spoken = format_unit(abs(value), MEASUREMENT_UNITS[symbol], "long", locale=self.locale)
            template = regex.sub(r"\d(?:[\d.,'’\s]*\d)?", "#", spoken.lower())
            is_spelled_out = symbol.lower() not in template and not regex.search(
                r"[/°%٪.]", template
            )
            return template if "#" in template and is_spelled_out else None
        name = self._get_currency_name(symbol, abs(value))
        is_unit_first = (self.build_unit_template("km", Decimal(5)) or "").endswith("#")
        return name and (f"{name} #" if is_unit_first else f"# {name}")

    def format_number(self, value: int | Decimal, ruleset: str | None = None) -> str | None:
        """Return `value` by the CLDR `ruleset`, which defaults to that of the counting form."""
        key = (str(value), ruleset)  # 2.5 and 2.50 are equal, but are read differently
        if key not in self._formatted:
            self._formatted[key] = self._apply_ruleset(value, ruleset)
        return self._formatted[key]

    def _apply_ruleset(self, value: int | Decimal, ruleset: str | None) -> str | None:
        if abs(int(value)) > _MAX_CORRECT_VALUES.get(self.base, 10**15):
            return None
        try:
            result = self.rules.format_number(
                value, FormatPurpose.CARDINAL, [ruleset] if ruleset else None
            )
        except (RbnfError, ValueError):
            return None
        spoken = result.text.lower().replace(",", "").replace("〇", "零")
        # Some rules fall back to digits, or write the decimal point as a symbol.
        return None if regex.search(r"[\d.・]", spoken) else spoken or None

    def _get_currency_name(self, symbol: str, value: Decimal) -> str | None:
        codes = (symbol,) if symbol in CURRENCY_CODES else _CURRENCIES.get(symbol)
        for code in cldr.get_territory_currencies(self.locale.territory or "ZZ"):
            is_local = cldr.get_currency_symbol(code, self.locale) == symbol
            if is_local and not (codes and self.base == "en"):  # such as the peso's `$`
                codes = codes if codes and code in codes else (code,)
        if not codes:
            return None
        names = [cldr.get_currency_name(code, value, self.locale) for code in codes]
        if names[0] == codes[0]:  # CLDR has no name for it
            return None
        words = [regex.split(r"[\s-]+", name.lower()) for name in names]
        common_words = [word for word in words[0] if word in words[-1]]
        return max(common_words, key=len) if common_words and len(names) > 1 else names[0].lower()

    def _is_ambiguous(self, number: int) -> bool:
        """Detect defective rules that drop a digit, and so verbalise 2000 and 3000 identically."""
        units = (10**exponent for exponent in range(len(str(number))))
        neighbours = (number + (-unit if number // unit % 10 > 2 else unit) for unit in units)
        spoken = self.format_number(number)
        return spoken is None or spoken in map(self.format_number, neighbours)
