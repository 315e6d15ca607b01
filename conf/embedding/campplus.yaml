# 3D-Speaker's CAM++ (28 MB, Apache-2.0), which is downloaded once.
defaults:
  - none
  - _self_

name: campplus
