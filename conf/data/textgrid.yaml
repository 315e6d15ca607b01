# Praat TextGrids, each with a PointProcess, a PitchTier or a recording of the same stem.
name: textgrid
