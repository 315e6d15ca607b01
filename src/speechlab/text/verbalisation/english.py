"""English ordinals, decades, times, dates, ranges and prices."""

from decimal import Decimal

import regex

from speechlab.text.verbalisation.base import HOUR, ISO_DATE, MINUTE, YEARS, Verbaliser
from speechlab.text.verbalisation.tokens import (
    MINUS,
    SPACE,
    UNSIGNED,
    Match,
    Rule,
    get_next_word,
    get_previous_word,
    is_followed_by,
    is_preceded_by,
    join_words,
)

_SCALES = {"k": "thousand", "m": "million", "mn": "million", "b": "billion", "bn": "billion"}
_SCALE_WORD = "(?i:hundred|thousand|lakh|crore|[mb]illion|trillion)"
_SUBUNITS = {"$": ("cent", "cents"), "€": ("cent", "cents"), "£": ("penny", "pence")}
_ORDINAL_SUFFIXES = {"first": "st", "second": "nd", "third": "rd"}
# The last dot of `a.m.` also ends the sentence, unless lower case follows.
_MERIDIEM = rf"{SPACE}?(?P<meridiem>[apAP])(?:[mM]|\.[mM](?:\.(?=,|\s+[\p{{Ll}}\d]))?)"
_DECADE_CUES = regex.compile(r"(?i)the|early|mid|late|my|your|his|her|our|their|and|or")
_PLURAL_NOUN = regex.compile(
    r"(?!(?:was|is|has|as|his|this|its|does|thus|us|plus)$)\p{Ll}+(?<!s)s"
    r"|people|men|women|children|feet"
)
_MONTH_FIRST_TERRITORIES = (None, "US", "CA", "PH")


class EnglishVerbaliser(Verbaliser):
    """The rules of English."""

    year_cues = "in|since|until|year|the"

    def build_rules(self) -> list[Rule]:
        """Return the English rules, followed by the common ones."""
        price = rf"(?P<minus>{MINUS})?(?P<unit>\p{{Sc}}){SPACE}?(?P<number>{UNSIGNED})"
        scale = rf"(?:{SPACE}?(?P<scale>(?i:k|mn?|bn?))|[ -](?P<scale>{_SCALE_WORD}))"
        ordinal = rf"(?P<number>{UNSIGNED})(?P<suffix>(?i:st|nd|rd|th))(?P<word>(?:-\p{{L}}+)*)"
        year = r"1[1-9]\d\d|20\d\d"
        return [
            (price + scale, self._verbalise_scaled_price),
            (ordinal, self._verbalise_ordinal),
            (r"(?P<apostrophe>')?(?P<number>(?:1[1-9]|20)\d0|[2-9]0)'?s", self._verbalise_decade),
            (rf"(?P<hour>0?[1-9]|1[0-2])(?:[:.]{MINUTE})?{_MERIDIEM}", self._verbalise_time),
            (rf"{HOUR}:{MINUTE}", self._verbalise_time),
            (ISO_DATE, self._verbalise_date),
            (rf"(?P<start>{year})[-–](?P<end>{year})", self._verbalise_year_range),
            (r"(?P<start>[1-9]\d{0,2})–(?P<end>[1-9]\d{0,2})", self._verbalise_range),
            (
                r"\d{3}(?P<separator>[-. ])\d{3}(?P=separator)\d{4}",
                self._verbalise_telephone_number,
            ),
            (rf"(?<=\p{{Lu}}\p{{Ll}}{{2,8}}\.? )\d\d?(?= (?:{year}))", self.verbalise_number),
            *super().build_rules(),
        ]

    def is_month(self, word: str) -> bool:
        """Return whether `word` is a month. `may` and `march` in lower case are verbs."""
        return word[:1].isupper() and super().is_month(word)

    def may_be_counted_noun(self, word: str) -> bool:
        """Return whether `word` looks like a plural noun."""
        return bool(_PLURAL_NOUN.fullmatch(word))

    def verbalise_uncued_year(self, value: int) -> str | None:
        """Return the quantity in `1984 people`."""
        return self.numbers.verbalise_cardinal(value)

    def verbalise_year_or_quantity(self, match: Match) -> str | None:
        """Also read the number in `in 1066` as a year."""
        is_cued = regex.fullmatch(self.year_cues, get_previous_word(match).lower())
        is_count = self.may_be_counted_noun(get_next_word(match))
        if int(match[0]) in range(1010, 1100) and is_cued and not is_count:
            return self.numbers.verbalise_year(int(match[0]))
        return super().verbalise_year_or_quantity(match)

    def verbalise_number(self, match: Match) -> str | None:
        """Also read the day in `March 5` and `5 March` as an ordinal."""
        numeral = match[0]
        if not self.get_respelling(numeral) and regex.fullmatch(r"[0-2]?\d|3[01]", numeral):
            ordinal, next_word = self.numbers.verbalise_ordinal(int(numeral)), get_next_word(match)
            if self.is_month(next_word):
                has_article = get_previous_word(match).lower() == "the"
                return join_words("" if has_article else "the", ordinal, "of")
            if self.is_month(get_previous_word(match)) or is_preceded_by(
                match, r"\b(?:Jan|Feb|Mar|Apr|Aug|Sept?|Oct|Nov|Dec)\. "
            ):
                # As in `in May 5 left` and `I gave June 5 apples`.
                is_count = get_previous_word(match, 2).lower() == "in"
                is_count = is_count or self.may_be_counted_noun(next_word)
                return None if is_count else ordinal
        if regex.fullmatch(r"\d+\.0", numeral):  # as in `version 2.0`
            return join_words(self.verbalise_numeral(numeral[:-2]), "point zero")
        return super().verbalise_number(match)

    def verbalise_digit_groups(self, match: Match) -> str | None:
        """Also read `555 123 456` digit by digit: English groups a quantity with commas."""
        if regex.fullmatch(r"(?:\d{3} ){2,3}(?!000)\d{3}|0\d{1,4}(?: \d{3,6}){1,3}", match[0]):
            return self._verbalise_telephone_number(match)
        is_ambiguous = regex.fullmatch(r"\d{3} (?!000)\d{3}", match[0])
        return None if is_ambiguous else super().verbalise_digit_groups(match)

    def verbalise_quantity(self, numeral: str, unit: str) -> str | None:
        """Also read the two decimals of a price as cents or pence."""
        price = regex.fullmatch(r"([\d,]*)\.(\d\d)", numeral)
        if not price or unit not in _SUBUNITS or self.get_respelling(numeral):
            return super().verbalise_quantity(numeral, unit)
        whole, cents = super().verbalise_quantity(price[1] or "0", unit), int(price[2])
        if not cents:
            return whole
        fraction = join_words(self.numbers.verbalise_cardinal(cents), _SUBUNITS[unit][cents != 1])
        return fraction if price[1] in ("", "0") else join_words(whole, "and", fraction)

    def _verbalise_scaled_price(self, match: Match) -> str | None:
        scale = match["scale"].lower()
        number = self.verbalise_numeral((match["minus"] or "") + match["number"])
        spoken = join_words(number, _SCALES.get(scale, scale))
        template = self.get_unit_template(match["unit"], Decimal(1000))
        return spoken and template and template.replace("#", f" {spoken} ")

    def _verbalise_ordinal(self, match: Match) -> str | None:
        value = self.numbers.parse_number(match["number"])
        if value is None or "." in match["number"]:
            return None
        spoken = self.numbers.verbalise_ordinal(int(value))
        expected_suffix = _ORDINAL_SUFFIXES.get(regex.split("[ -]", spoken or "")[-1], "th")
        is_valid = match["suffix"].lower() == expected_suffix
        return join_words(spoken, match["word"].lstrip("-")) if is_valid else None

    def _verbalise_decade(self, match: Match) -> str | None:
        value = int(match["number"])
        is_cued = match["apostrophe"] or _DECADE_CUES.fullmatch(get_previous_word(match))
        # `30s` may be seconds, and `1990's` a possessive.
        if not (is_cued or is_preceded_by(match, "mid-")) and (value < 100 or "'" in match[0]):
            return None
        spoken = self.numbers.verbalise_year(value)
        return spoken and regex.sub("y$", "ie", spoken) + "s"

    def _verbalise_time(self, match: Match) -> str | None:
        hour, minute = int(match["hour"]), int(match["minute"] or 0)
        meridiem = match.groupdict().get("meridiem")
        if hour == 0:  # midnight, or a duration
            return None
        if minute:
            minutes = join_words(
                "oh" if minute < 10 else "", self.numbers.verbalise_cardinal(minute)
            )
        elif meridiem or is_followed_by(match, r"\s+o'clock"):
            minutes = ""
        else:
            minutes = "o'clock" if hour <= 12 else "hundred"
        suffix = f"{meridiem.lower()} m" if meridiem else ""
        return join_words(self.numbers.verbalise_cardinal(hour), minutes, suffix)

    def _verbalise_date(self, match: Match) -> str | None:
        if not (date := self.parse_date(match)):
            return None
        day, month = self.numbers.verbalise_ordinal(date.day), self.get_month_name(date)
        year = self.numbers.verbalise_year(date.year)
        if self.numbers.locale.territory in _MONTH_FIRST_TERRITORIES:
            return join_words(month, day, year)
        return join_words("the", day, "of", month, year)

    def _verbalise_year_range(self, match: Match) -> str | None:
        start, end = int(match["start"]), int(match["end"])
        if start >= end or end not in YEARS:
            return None
        return join_words(
            self.numbers.verbalise_year(start), "to", self.numbers.verbalise_year(end)
        )

    def _verbalise_range(self, match: Match) -> str | None:
        if self.is_month(get_previous_word(match)) or self.is_month(get_next_word(match)):
            return None
        start, end = self.verbalise_numeral(match["start"]), self.verbalise_numeral(match["end"])
        return join_words(start, "to", end)

    def _verbalise_telephone_number(self, match: Match) -> str | None:
        groups = regex.findall(r"\d+", match[0])
        return join_words(*map(self.numbers.verbalise_digits, groups), separator=", ")
