# The language-independent preset, which the others extend. Patterns are case-insensitive regular
# expressions. A tier pattern must match the whole tier name.
unit: syllable # or ipcg: from the onset of one vowel to that of the next
clock_s: null # the typical unit duration; null selects the corpus mean
pysfc_reference_hz: null # for data.pitch=pysfc; null selects each speaker's median

silence: '^(|sil\w*|sp\d*|pau(se)?|epi|breath|noise|h?#|\.\.\.|<(?!unk).+>|\[.+\]|\{.+\})$|_$|^_'
# Whether the IPA chart's vowels count in addition to `vowel`. It is false in a preset that sets
# `vowel` and not this key.
ipa_vowels: true
# Vowels outside the IPA chart: ARPAbet, SAMPA, eSpeak, Sinological, Cyrillic (not й or ў) and Greek.
vowel: '[aeiou@{}ᵻᵿɿʅаеоыэюяієәөүұαεηιουω]|[иу](?!\u0306)|^[23689]'
weak_vowel: '^[yvx]' # the nucleus of a syllable or word that has no other vowel

tiers:
  phones: 'phon|phones?|phonemes?|segments?|mau|phonalign'
  syllables: 'syll|syllables?|mas'
  words: 'words|word|translation|orthographe|ort(-mau)?|tokensalign'
  attitude: 'phrase|clause|attitudes?|sentence.type'
  speaker: 'speakers?'
  functions: '(niv|tone|sg)\d*|word|prop' # and any other point tier that has an FF

attitudes:
  DC: declaration
  QS: question
  QI: question with a particle
  EX: exclamation
  SC: suspicious irony
  EV: obviousness
  DI: incredulous question

# A function's scope is the units before its mark and, unless it is left_only, those after it.
functions:
  DG: {name: left group depends on right}
  DD: {name: right group depends on left}
  ID: {name: independence}
  IT: {name: interdependence}
  XX: {name: clitic, left_only: true}
  DV: {name: auxiliary, left_only: true}
  EM: {name: emphasis, left_only: true}
  EMc: {name: after emphasis, left_only: true}
  WB: {name: word, left_only: true}
  AC: {name: stress}
  C0: {name: neutral tone}
  C1: {name: tone 1}
  C2: {name: tone 2}
  C3: {name: tone 3}
  C4: {name: tone 4}

# For a forced aligner's TextGrids, which have no marks.
tones: {"0": C0, "1": C1, "2": C2, "3": C3, "4": C4, "5": C0} # any other tone x becomes Tx
toneless: null # the function of a toneless syllable in an utterance that has tones
clitics: [] # words whose function is XX instead of WB
