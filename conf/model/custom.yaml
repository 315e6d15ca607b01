# Your own network, for asr_wavenet and speaker_extraction. See docs/custom-networks.md.
name: custom
_target_: ??? # an nn.Module subclass as MODULE.CLASS; every other model.* key is its argument
