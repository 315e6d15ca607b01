"""German ordinals, which agree with the preceding article, and times, dates and decades."""

import regex

from speechlab.text.verbalisation.base import DAY_FIRST_DATE, HOUR, ISO_DATE, MINUTE, Verbaliser
from speechlab.text.verbalisation.tokens import (
    SPACE,
    Match,
    Rule,
    get_next_word,
    get_previous_word,
    is_preceded_by,
    join_words,
)

_WEAK_OBLIQUE_DETERMINER = regex.compile(
    r"[ai]m|vom|zu[mr]|beim|de[mns]|(?:[mds]?ein|ihr|jed)e[mnr]"
)
_DATIVE_PREPOSITION = regex.compile(r"in|an|auf|aus|bei|mit|nach|seit|von|vor|zu|ab|während")
_SENTENCE_OPENER = regex.compile(r"Ich|Du|Er|Sie|Es|Wir|Ihr|Der|Die|Das|Dann|Aber|Und")


class GermanVerbaliser(Verbaliser):
    """The rules of German."""

    masculine_units = ("$", "€", "£", "%", "EUR", "USD", "km", "cm", "mm", "kg", "mg", "ml", "°C")
    # Neuter nouns and `Uhr` take the same form, `ein`.
    masculine_nouns = "Uhr|Euro|Dollar|Cent|Prozent|Grad"
    year_cues = "jahr(?:es?)?|seit|anno|sommer|winter|herbst|frühjahr|anfang|ende"

    def build_rules(self) -> list[Rule]:
        """Return the German rules, followed by the common ones."""
        return [
            (ISO_DATE, self._verbalise_date),
            (DAY_FIRST_DATE, self._verbalise_date),
            (rf"{HOUR}[:.]{MINUTE}(?P<unit>{SPACE}Uhr)", self._verbalise_time),
            (rf"{HOUR}:{MINUTE}", self._verbalise_time),
            (r"(?P<number>(?:1[1-9]|20)\d0|[2-9]0)(?P<suffix>ern?)", self._verbalise_decade),
            *super().build_rules(),
        ]

    def may_be_counted_noun(self, word: str) -> bool:
        """Return whether `word` is capitalised, as nouns are."""
        return word[:1].isupper()

    def verbalise_dotted_number(self, match: Match) -> str | None:
        """Return `7.` as an ordinal if the context determines its ending."""
        value, next_word = int(match["number"]), get_next_word(match)
        if value >= 1000:
            return super().verbalise_dotted_number(match)
        full_stop = "." if _SENTENCE_OPENER.fullmatch(next_word) else ""
        ending = self._select_ending(match, self.is_month(next_word))
        if ending == "" and (full_stop or not next_word):  # `die 7.` may be "the number seven"
            return None
        if ending is not None:
            return join_words(self.numbers.verbalise_ordinal(value, ending), full_stop)
        if full_stop and get_previous_word(match):
            return join_words(self.verbalise_numeral(match["number"]), full_stop)
        return super().verbalise_dotted_number(match)

    def _select_ending(self, match: Match, is_date: bool) -> str | None:
        """Return the CLDR form of an ordinal: "" for `siebte`, "n" for `siebten`, and so on."""
        determiner = get_previous_word(match).lower()
        if _WEAK_OBLIQUE_DETERMINER.fullmatch(determiner) or (is_date and determiner == "bis"):
            return "n"
        if determiner in ("die", "das", "ins", "ans", "eine", "seine", "ihre"):
            return ""
        if determiner == "der":  # masculine nominative, or feminine dative or genitive
            governor = get_previous_word(match, 2).lower()
            if is_date or not governor:
                return ""
            return "n" if _DATIVE_PREPOSITION.fullmatch(governor) else None
        return "r" if is_date and is_preceded_by(match, r"(?:^|[\n,:(])\s*") else None

    def _verbalise_date(self, match: Match) -> str | None:
        date, ending = self.parse_date(match), self._select_ending(match, is_date=True)
        if not date or ending is None:
            return None
        day = self.numbers.verbalise_ordinal(date.day, ending)
        return join_words(day, self.get_month_name(date), self.numbers.verbalise_year(date.year))

    def _verbalise_time(self, match: Match) -> str | None:
        hour, minute = int(match["hour"]), int(match["minute"])
        preposition = get_previous_word(match).lower()
        is_cued = "unit" in match.groupdict() or preposition in ("um", "ab", "gegen")
        if not is_cued and minute >= 10:  # `21:19` may be a score
            return None
        minutes = self.numbers.verbalise_cardinal(minute) if minute else ""
        return join_words(self.numbers.verbalise_cardinal(hour, "masculine"), "uhr", minutes)

    def _verbalise_decade(self, match: Match) -> str | None:
        year = self.numbers.verbalise_year(int(match["number"]))
        return join_words(year, match["suffix"], separator="")
