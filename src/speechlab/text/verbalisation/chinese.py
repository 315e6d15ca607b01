"""Chinese years, times and dates, the two words for 2, and pinyin with tone numbers."""

from decimal import Decimal

import regex

from speechlab.errors import SpeechlabError
from speechlab.text.verbalisation.base import HOUR, ISO_DATE, MINUTE, Verbaliser
from speechlab.text.verbalisation.tokens import (
    SPACE,
    UNSIGNED,
    Match,
    Rule,
    get_next_word,
    is_followed_by,
    is_preceded_by,
    join_words,
)

# After 2, these make it a label (二), and a classifier or unit makes it a count (两).
_LABEL = regex.compile(r"年[级級]|[月日号號楼樓班级級路期季是和与與或加减減乘除等的比]|分之")
_CLASSIFIER = regex.compile(
    r"[个個位名人只隻条條张張本件次遍天年周週岁歲点點分秒块塊元角毛米斤克吨噸升种種份双雙对對家间間"
    r"辆輛台部把杯瓶碗片首篇句场場项項套支根颗顆棵头頭匹座所架封口倍千万萬亿億]|小[时時]|公[里斤分]|星期"
)
_DURATION = r"\s*年(?:[前后後来來多间間]|以[前后後来來上]|之|左右|的?[历歷]史|的[时時]间)"


class ChineseVerbaliser(Verbaliser):
    """The rules of Mandarin and Cantonese. The words are characters."""

    def build_rules(self) -> list[Rule]:
        """Return the Chinese rules, followed by the common ones."""
        price = rf"(?P<unit>\p{{Sc}}){SPACE}?(?P<number>{UNSIGNED})(?P<scale>[百千万萬亿億]+)"
        rules: list[Rule] = [
            (rf"{HOUR}:{MINUTE}", self._verbalise_time),
            (ISO_DATE, self._verbalise_date),
            (r"(?P<year>\d{4})/(?P<month>\d\d?)/(?P<day>\d\d?)", self._verbalise_date),
            (price, self._verbalise_scaled_price),
            # One string, so that 一 undergoes tone sandhi.
            (r"(?<!第\s*)1(?P<classifier>[个個位只隻条條张張本件次天])", self._verbalise_one),
        ]
        if self.is_language_in("zh"):
            rules.append((r"(?:(?i:u:|[a-zü]){1,6}[0-5]['-]?)+(?<=\d)", self._convert_pinyin))
        return [*rules, *super().build_rules()]

    def get_unit_template(self, unit: str, value: Decimal | None) -> str | None:
        """Also give the words that CLDR lacks."""
        return super().get_unit_template(unit, value) or {"%": "百分之#", "¥": "#元"}.get(unit)

    def verbalise_quantity(self, numeral: str, unit: str) -> str | None:
        """Also read 2 as 两 before a unit."""
        template = self.get_unit_template(unit, Decimal(2))
        if numeral == "2" and unit != "%" and template and not self.get_respelling(numeral):
            return template.replace("#", self._counting_two)
        return super().verbalise_quantity(numeral, unit)

    def is_month(self, word: str) -> bool:
        """Return False: a month is a number followed by 月."""
        return False

    def verbalise_number(self, match: Match) -> str | None:
        """Also read a year digit by digit, and select the word for 2."""
        numeral, next_word = match[0], get_next_word(match)
        if self.get_respelling(numeral):
            return super().verbalise_number(match)
        if regex.fullmatch(r"[12]\d{3}", numeral) and next_word.startswith("年"):
            is_round = int(numeral) % 100 == 0
            if is_round and (int(numeral) == 1000 or is_followed_by(match, _DURATION)):
                return None  # `2000年前` is "before 2000" or "2000 years ago"
            return self.numbers.verbalise_digits(numeral) if int(numeral) < 2200 else None
        if regex.fullmatch(r"0[1-9]", numeral) and next_word[:1] in ("月", "日", "号", "號"):
            return self.verbalise_numeral(numeral[1])
        is_label = not next_word or _LABEL.match(next_word) or is_preceded_by(match, r"第\s*")
        if numeral == "2" and not is_label:
            return self._counting_two if _CLASSIFIER.match(next_word) else None
        return super().verbalise_number(match)

    @property
    def _counting_two(self) -> str:
        return "两" if self.is_language_in("zh") else "兩"

    def _verbalise_one(self, match: Match) -> str | None:
        return join_words(self.verbalise_numeral("1"), match["classifier"], separator="")

    def _verbalise_scaled_price(self, match: Match) -> str | None:
        numeral = match["number"]
        number = self._counting_two if numeral == "2" else self.verbalise_numeral(numeral)
        template = self.get_unit_template(match["unit"], Decimal(1000))
        return number and template and template.replace("#", number + match["scale"])

    def _verbalise_time(self, match: Match) -> str | None:
        hour, minute = int(match["hour"]), int(match["minute"])
        if is_preceded_by(match, r"比[分例][为為是]?\s*|以\s*"):  # a score or a ratio
            return None
        hours = self._counting_two if hour == 2 else self.numbers.verbalise_cardinal(hour)
        zero = "零" if minute < 10 else ""
        minutes = join_words(zero, self.numbers.verbalise_cardinal(minute), "分") if minute else ""
        return join_words(hours, "点" if self.is_language_in("zh") else "點", minutes)

    def _verbalise_date(self, match: Match) -> str | None:
        if not (date := self.parse_date(match)):
            return None
        month, day = map(self.numbers.verbalise_cardinal, (date.month, date.day))
        return join_words(
            self.numbers.verbalise_digits(match["year"]), "年", month, "月", day, "日"
        )

    def _convert_pinyin(self, match: Match) -> str | None:
        from pypinyin.contrib.tone_convert import to_tone

        from speechlab.text.mandarin import read_pinyin

        if regex.fullmatch(r"\p{Lu}+\d|mp\d", match[0]):  # a model name, such as `A4`
            return join_words(match[0][:-1], self.verbalise_numeral(match[0][-1]))
        try:
            syllables = read_pinyin(match[0].lower())
        except SpeechlabError:
            return None
        return " ".join(to_tone(syllable.rstrip("5")).replace("v", "ü") for syllable in syllables)
