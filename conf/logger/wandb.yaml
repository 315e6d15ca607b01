# Weights & Biases. A null key takes the WANDB_* variable in its comment, or else the default.
wandb: true
mode: null # WANDB_MODE; offline. online uploads scores, transcripts and audio; disabled records nothing
project: null # WANDB_PROJECT; speechlab
entity: null # WANDB_ENTITY
name: null # WANDB_NAME; the last two components of the run directory
group: null # WANDB_RUN_GROUP; in a sweep, the name of the sweep directory
tags: null # WANDB_TAGS
log_model: false # true logs the tested checkpoint as an artifact
