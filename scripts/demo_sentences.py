"""The demo corpus's sentences, from small grammars, so that test words also occur in training."""

import itertools
import random

# Each word is written with its pinyin, so that no polyphone has to be disambiguated.
_SUBJECTS = (
    "我:wo3 你:ni3 他:ta1 我们:wo3-men5 老师:lao3-shi1 学生:xue2-sheng1 妈妈:ma1-ma5 "
    "朋友:peng2-you5 医生:yi1-sheng1 姐姐:jie3-jie5"
)
_TIMES = (
    "今天:jin1-tian1 明天:ming2-tian1 天天:tian1-tian1 早上:zao3-shang4 "
    "晚上:wan3-shang4 下午:xia4-wu3 周末:zhou1-mo4 现在:xian4-zai4"
)
_LOCATIONS = (
    "学校:xue2-xiao4 家里:jia1-li3 公园:gong1-yuan2 北京:bei3-jing1 河边:he2-bian1 "
    "山上:shan1-shang4 车站:che1-zhan4 南方:nan2-fang1"
)
_ACTIONS = (
    "看书:kan4-shu1 喝茶:he1-cha2 吃饭:chi1-fan4 唱歌:chang4-ge1 跑步:pao3-bu4 写字:xie3-zi4 "
    "买菜:mai3-cai4 打球:da3-qiu2 听音乐:ting1-yin1-yue4 学中文:xue2-zhong1-wen2 等人:deng3-ren2"
)
_MODALS = "想:xiang3 要:yao4 喜欢:xi3-huan5 可以:ke3-yi3 没有:mei2-you3"
_OBJECTS = "苹果:ping2-guo3 绿茶:lv4-cha2 米饭:mi3-fan4 衣服:yi1-fu5 电脑:dian4-nao3 耳机:er3-ji1"
_NUMERALS = "三:san1 四:si4 五:wu3 六:liu4 七:qi1 八:ba1 九:jiu3 十:shi2"
_MANDARIN_TEMPLATES = [
    ([_SUBJECTS, _TIMES, "在:zai4", _LOCATIONS, _ACTIONS], "。"),
    ([_TIMES, _SUBJECTS, _MODALS, "去:qu4", _LOCATIONS], "。"),
    ([_SUBJECTS, _TIMES, _MODALS, _ACTIONS, "吗:ma5"], "？"),
    ([_SUBJECTS, _NUMERALS, "点:dian3", "去:qu4", _LOCATIONS, _ACTIONS], "。"),
    ([_SUBJECTS, "的:de5", _OBJECTS, "在:zai4", _LOCATIONS, "吗:ma5"], "？"),
    ([_SUBJECTS, "在:zai4", _LOCATIONS, "买:mai3", "了:le5", _OBJECTS], "。"),
]

_SWAHILI_SUBJECTS = "mwalimu mtoto mama mkulima daktari mgeni dada mvuvi bibi fundi"
_SWAHILI_ACTIONS = (
    "anasoma_kitabu alipika_chakula atanunua_samaki anaimba_wimbo aliandika_barua "
    "anakunywa_chai atauza_ndizi alijenga_nyumba anafua_nguo alipanda_mahindi "
    "atahifadhi_fedha anacheza_mpira alipata_dhahabu atasafisha_ghala"
)
_SWAHILI_LOCATIONS = "shuleni sokoni nyumbani mjini kijijini shambani"
_SWAHILI_TIMES = {"na": "sasa leo kila_siku", "li": "jana juzi zamani", "ta": "kesho baadaye jioni"}

Word = tuple[str, list[str]]  # the orthographic form, and the synthesiser's input tokens
Sentence = tuple[list[Word], str]  # the words, and the final punctuation


def generate_mandarin_sentences(count: int, rng: random.Random) -> list[Sentence]:
    """Return `count` distinct sentences, whose tokens are pinyin syllables."""
    sentences: dict[str, Sentence] = {}
    while len(sentences) < count:
        slots, punctuation = rng.choice(_MANDARIN_TEMPLATES)
        entries = [rng.choice(slot.split()).split(":") for slot in slots]
        words = [(text, pinyin.split("-")) for text, pinyin in entries]
        sentences[str(words)] = words, punctuation
    return list(sentences.values())


def generate_swahili_sentences(count: int, rng: random.Random) -> list[Sentence]:
    """Return `count` distinct sentences, about a fifth of them questions."""
    sentences = []
    for subject, action, location in itertools.product(
        _SWAHILI_SUBJECTS.split(), _SWAHILI_ACTIONS.split(), _SWAHILI_LOCATIONS.split()
    ):
        time = rng.choice(_SWAHILI_TIMES[action[1:3]].split())  # agrees with the verb's tense
        particle, punctuation = ("je", "?") if rng.random() < 0.2 else ("", ".")
        words = f"{particle} {subject} {action} {location} {time}".replace("_", " ").split()
        sentences.append(([(word, [word]) for word in words], punctuation))
    return rng.sample(sentences, count)
