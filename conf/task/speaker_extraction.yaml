# @package _global_
# Target speaker extraction from one or two speakers, with silence where the target is absent.
defaults:
  - _self_
  - /model: separator
  - /embedding: none

task:
  name: speaker_extraction
  steps: 30000 # the budget when no trainer.max_* is given
  demo_steps: 300 # the same, on data=demo
  validations: 2 # evenly spaced over the run
  average_share: 0.05 # weights are averaged over this fraction of the latest steps; 0 for none

data:
  batch_size: 16
  crop_s: 2.5
  num_workers: null # none on a CPU, up to 8 for a GPU
  composition: full # of training: or at50, pt85_at15, which have fewer absent targets
  # The fixed mixtures of validation and test. Each gives eight trials.
  mode: min # truncates to the shorter source; max pads to the longer one
  val_mixtures: 40
  test_mixtures: 100
  # Directories of noise recordings and room impulse responses, for every split.
  noise_dir: null
  snr_db: [5, 25]
  rir_dir: null
  # Dynamic mixing in training.
  mixing:
    lone_share: 0.04 # the fraction of examples with a single speaker
    turn_share: 0.05 # the fraction of the rest in which one speaker stops and the other starts
    gain_db: 3 # the maximum gain or attenuation of the second source
    speeds: 3 # the number of speed factors; each speaker at each factor is a separate class
    speed_range: 0.16 # the maximum absolute natural logarithm of a speed factor
    colour_db: 1.5 # the maximum scale of a random smooth equaliser; more for enrolments
    narrowband_share: 0.25 # the fraction that is low-pass filtered to the band of 8 kHz audio
  # For data=extraction_lists.
  lists: null # the compositions to train on, such as [2T-PT,1T-PT,2T-AT-50]; null for all

optimizer:
  loss: capped_snr # or se_si_sdr
  muon: ${unless_set:optimizer._target_,true} # for the weight matrices; false uses AdamW for all parameters
  lr: 4e-3
  weight_decay: ${unless_set:optimizer._target_,0.05}
  warmup_share: ${unless_set:scheduler._target_,0.02}
  decay_share: ${unless_set:scheduler._target_,0.7}
