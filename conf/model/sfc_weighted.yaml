# One prototype per function, multiplied by a context-dependent weight.
name: sfc_weighted
shared: true
knows_side: true
context: weights
