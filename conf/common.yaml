# The keys that training and evaluation share.
seed: 1
trust: [] # the modules from which a checkpoint or a resumed run may import a _target_

data:
  root: null # the corpus path, in its published layout, or a list: [PATH,PATH]
  formats: null # of each path in root, if they differ: [librispeech,folders]
  path_root: null # the directory of the listed audio, if the corpus has moved; replaces /PATH/
  encoding: utf-8 # of its text files; a byte-order mark takes precedence
  language: null # an English name or ISO code; some readers supply it
  limit: null # the maximum number of utterances in each split
  sample_rate: 16000
  cache_dir: data/cache

logger: # logger=NAME or logger=[NAME,NAME] sets these flags
  wandb: false
  csv: false
  tensorboard: false
  mode: null # of W&B; see logger/wandb.yaml

hydra:
  callbacks:
    folders:
      _target_: speechlab.cli.launch.hydra_hooks.RunDirectoryGuard
  sweep:
    dir: outputs/sweeps/${run_name:}
  hydra_logging:
    root:
      level: WARNING
    loggers:
      hydra:
        level: INFO
      hydra_plugins:
        level: INFO
    handlers:
      console:
        stream: ext://sys.stderr
  help:
    header: Override any key below as key=value, or select a config group option as group=name. -m runs a sweep.
    footer: "Hydra's own options: --hydra-help"
