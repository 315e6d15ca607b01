# @package _global_
# The encoder of Whisper small (88 M parameters): fewer errors than base, at four times its cost.
defaults:
  - whisper_base
  - _self_

frontend:
  name: whisper_small
  model_id: openai/whisper-small
