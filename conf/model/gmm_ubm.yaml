# Speakers adapted from a universal background model by MAP (Reynolds et al., 2000).
defaults:
  - gmm
  - _self_

name: gmm_ubm
relevance: 8
