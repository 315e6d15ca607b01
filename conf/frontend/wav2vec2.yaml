# @package _global_
# wav2vec 2.0, by default for English. For another language, set frontend.model_id to a multilingual
# model, such as facebook/wav2vec2-xls-r-300m.
defaults:
  - whisper_base
  - _self_

frontend:
  name: wav2vec2
  model_id: facebook/wav2vec2-base-960h
