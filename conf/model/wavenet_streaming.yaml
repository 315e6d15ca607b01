# The default network with causal blocks, for streaming. Its look-ahead is 146 ms.
defaults:
  - wavenet
  - _self_

name: wavenet_streaming
blocks_ahead: 2
