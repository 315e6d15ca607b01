# @package _global_
# Log-mel features, which need no download. The other keys apply to a pretrained encoder.
frontend:
  name: log_mel
  model_id: null # a Hugging Face id or a directory: Whisper, wav2vec 2.0, XLS-R, MMS, HuBERT or WavLM
  layers: null # the layers whose outputs are concatenated, from 1; by default three that suit the model
  trainable_layers: 0 # the number of top layers to fine-tune, at optimizer.frontend_lr
  dropout: 0.0 # of the encoder's output
