"""Ordinals, dates and amounts in French, Spanish, Portuguese and Italian, and French times."""

from decimal import Decimal

import regex

from speechlab.text.verbalisation.base import DAY_FIRST_DATE, HOUR, ISO_DATE, MINUTE, Verbaliser
from speechlab.text.verbalisation.tokens import (
    SPACE,
    Match,
    Rule,
    get_next_word,
    is_followed_by,
    join_words,
)

_GENDERS_BY_INDICATOR = {"º": "masculine", "ª": "feminine"}


class RomanceVerbaliser(Verbaliser):
    """The rules of Spanish, Portuguese and Italian."""

    masculine_units = ("$", "€", "EUR", "USD", "km", "km/h", "cm", "mm", "kg", "mg", "ml", "°C")
    masculine_nouns = (
        r"(?:euro|año|ano|d[ií]a|minuto|segundo|(?:kiló|quilô)?metro|peso|an|jour|dollar)s?"
        r"|mes(?:es|e)?|mês|mois|dólar(?:es)?|anno|giorno|mill(?:ón|ones|ions?)|milh(?:ão|ões)"
        r"|milione|milliards?"
    )

    def build_rules(self) -> list[Rule]:
        """Return the rules of ordinals and dates, followed by the common ones."""
        return [
            (r"(?P<number>[1-9]\d{0,2})\.?(?P<indicator>[ºª])", self._verbalise_indicated_ordinal),
            (ISO_DATE, self._verbalise_date),
            (DAY_FIRST_DATE, self._verbalise_date),
            *super().build_rules(),
        ]

    def verbalise_number(self, match: Match) -> str | None:
        """Also read the day in `1 de mayo`."""
        month = rf"(?i) de (?:{'|'.join(filter(str.isalpha, self.numbers.month_numbers))})\b"
        if match[0].isdecimal() and len(match[0]) <= 2 and is_followed_by(match, month):
            return self.get_respelling(match[0]) or self.verbalise_day(int(match[0]))
        return super().verbalise_number(match)

    def verbalise_year_or_quantity(self, match: Match) -> str | None:
        """Reject a quantity such as `1500 personas`, whose hundreds agree with a plural noun."""
        next_word = get_next_word(match)
        is_plural = len(next_word) > 3 and next_word.endswith("s")
        needs_gender = is_plural and not regex.fullmatch(self.masculine_nouns, next_word)
        if needs_gender and self.numbers.depends_on_gender(int(match[0])):
            return None
        return super().verbalise_year_or_quantity(match)

    def verbalise_day(self, day: int) -> str | None:
        """Return the day as a cardinal. The first is an ordinal, except in Spanish."""
        if day == 1 and not self.is_language_in("es"):
            return self.numbers.verbalise_ordinal(day, "masculine")
        return self.numbers.verbalise_cardinal(day)

    def verbalise_quantity(self, numeral: str, unit: str) -> str | None:
        """Reject whole millions, which need a preposition before their unit."""
        value = self.numbers.parse_number(numeral)
        is_whole_millions = value and abs(value) < 10**15 and value % 10**6 == 0
        return None if is_whole_millions else super().verbalise_quantity(numeral, unit)

    def inflect_for_unit(self, value: Decimal, unit: str) -> str | None:
        """Also handle percentages, which take the counting form, and the feminine pound."""
        if unit in ("%", "£"):
            return self.numbers.verbalise_cardinal(value, "feminine" if unit == "£" else None)
        return super().inflect_for_unit(value, unit)

    def _verbalise_indicated_ordinal(self, match: Match) -> str | None:
        value, gender = int(match["number"]), _GENDERS_BY_INDICATOR[match["indicator"]]
        next_word = get_next_word(match)
        if next_word in ("C", "F"):  # a mistyped degree sign
            return None
        spoken = self.numbers.verbalise_ordinal(value, gender)
        # Spanish shortens `primero` and `tercero` before a noun.
        if self.is_language_in("es") and gender == "masculine" and next_word not in ("", "de"):
            return spoken if value % 10 not in (1, 3) else None
        return spoken

    def _verbalise_date(self, match: Match) -> str | None:
        if not (date := self.parse_date(match)):
            return None
        preposition = "de" if self.is_language_in("es pt") else ""
        day, year = self.verbalise_day(date.day), self.numbers.verbalise_cardinal(date.year)
        return join_words(day, preposition, self.get_month_name(date), preposition, year)


class FrenchVerbaliser(RomanceVerbaliser):
    """The rules of French."""

    def build_rules(self) -> list[Rule]:
        """Return the French rules, followed by those of the other Romance languages."""
        first = r"(?P<number>1)(?:er|ᵉʳ|(?P<feminine>re|[èe]re|ʳᵉ))"
        other = r"(?P<number>[2-9]|[1-9]\d{1,5})(?:e|ᵉ|è|i?[èe]me)"
        return [
            (f"(?:{first}|{other})(?P<plural>s)?", self._verbalise_ordinal),
            (r"2(?P<ending>nde?s?)", lambda match: f"seco{match['ending']}"),
            (rf"{HOUR}(?:{SPACE}?h(?:{SPACE}?{MINUTE})?|:{MINUTE})(?!')", self._verbalise_time),
            (
                r"\d\d?(?= (?:heure|minute|seconde|personne)s?\b| fois\b)",
                self._verbalise_feminine_count,
            ),
            *super().build_rules(),
        ]

    def _verbalise_ordinal(self, match: Match) -> str | None:
        gender = "feminine" if match["feminine"] else "masculine"
        ordinal = self.numbers.verbalise_ordinal(int(match["number"]), gender)
        return join_words(ordinal, match["plural"] or "", separator="")

    def _verbalise_feminine_count(self, match: Match) -> str | None:
        return self.numbers.verbalise_cardinal(int(match[0]), "feminine")

    def _verbalise_time(self, match: Match) -> str | None:
        hour, minute = int(match["hour"]), int(match["minute"] or 0)
        hours = self.numbers.verbalise_cardinal(hour, "feminine")
        minutes = self.numbers.verbalise_cardinal(minute, "feminine") if minute else ""
        return join_words(hours, "heures" if hour > 1 else "heure", minutes)
