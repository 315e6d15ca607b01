extends: any
clock_s: 0.214
pysfc_reference_hz: 270
ipa_vowels: true
vowel: '[aeiou@ɿʅ]|^v'
weak_vowel: '^y|^(m|n|ng)$'
# IPA tone letters and pinyin diacritics.
tones: {˥: C1, ˥˥: C1, ˧˥: C2, ˨˩˦: C3, ˧˩˧: C3, ˨˩: C3, ˥˩: C4, ˥˧: C4, ˩: C0, ˨: C0, ˧: C0, ˦: C0,
  "\u0304": C1, "\u0301": C2, "\u030c": C3, "\u0300": C4}
toneless: C0
