# @package _global_
# Settings that both voice tasks share.
task:
  demo_language: swahili

data:
  sample_rate: null # 22050 or 24000 if the recordings have at least that rate, and otherwise 16000
  cepstral_order: null # of the spectral envelope: 24 up to 16 kHz, and higher at higher rates
  respellings: null # a table of `written` and `spoken`; default: the corpus's respellings.csv or .tsv
  lexicon: null # a file of words and their phones, such as CMUdict, for an irregular spelling
  extra_letters: null # punctuation, digits or symbols that are letters, such as ":!?"
  case_sensitive: false # whether upper and lower case are different letters
  orthography: null # not for overriding: a run records here the rules that it derives from the corpus
  # These three are stored in the checkpoint and the export.
  speaker: null # also selects the speaker of a multi-speaker corpus
  licence: null
  consent: null
  # Automatic judges of the test sentences. The opinion score needs the mos extra.
  recogniser: null # a checkpoint of task=asr_wavenet, whose error rates the report gives
  judged_sentences: 20 # the maximum number; 0 disables both judges
