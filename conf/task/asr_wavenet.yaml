# @package _global_
# Speech recognition with a WaveNet and CTC.
defaults:
  - _self_
  - /model: wavenet
  - /frontend: log_mel

task:
  name: asr_wavenet
  steps: 20000 # the budget when no trainer.max_* is given
  demo_steps: 800 # the same, on data=demo
  validations: 10 # evenly spaced over the run
  average_share: 0.1 # weights are averaged over this fraction of the latest steps; 0 disables it

data:
  units: null # chars, pinyin or phones; by default phones for Mandarin, otherwise chars
  writes: null # the output: chars (via a lexicon) or units; by default chars, unless units is set
  extra_letters: null # punctuation or digits that are letters, such as ":!?"
  case_sensitive: false # whether case distinguishes letters, and so is kept
  orthography: null # not for overriding: a run records here the rules that it derives from the corpus
  lm_text: null # additional language model text, or an ARPA file to use instead of training one
  lm_order: 3 # the n-gram order; 0 for no language model
  batch_s: 32 # seconds of audio in a batch
  max_duration_s: 60 # longer training utterances are reported and excluded
  num_workers: null # by default 0 on a CPU, and up to 8 on a GPU
  augment:
    # Speed perturbation, with tempo and frequency warp sampled independently.
    tempo: 0.2 # the maximum relative change of tempo
    warp: 0.08 # the maximum relative change of frequency
    colour: 0.05 # the standard deviation of a smooth random equaliser; 0.1 is about 2 dB
    crosstalk: 0.3 # the maximum weight of another utterance, mixed in with probability 0.5
    lead_s: 0.8 # the maximum added leading silence, with probability 0.5
    # SpecAugment.
    band_masks: 2
    band_mask_width: 12
    time_mask_share: 0.25
    time_mask_frames: 10 # the maximum width, in frames of 10 ms
    narrowband_share: 0.1 # the probability of band limiting, which simulates 8 kHz audio
    nonspeech_share: 0.4 # the probability that a batch gets a synthetic noise clip, with no text
    copies_s: 0 # seconds of cached copies at other speeds and in synthetic noise; at most 4 an utterance
    # Directories of noises and room impulse responses, each with its probability.
    noise_dir: null
    noise_share: 0.4
    snr_db: [5, 25]
    rir_dir: null
    rir_share: 0.25

optimizer:
  lr: 5e-3
  frontend_lr: null # of frontend.trainable_layers; by default 2e-4
  weight_decay: ${unless_set:optimizer._target_,0.2}
  warmup_share: ${unless_set:scheduler._target_,0.05}
  decay_share: ${unless_set:scheduler._target_,0.7}
