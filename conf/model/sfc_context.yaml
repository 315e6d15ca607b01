# One prototype per function, plus additive context corrections and a separate segmental effect.
name: sfc_context
shared: true # attitudes share a function's generator, and each learns only a residual
knows_side: true # the four ramps alone do not distinguish a final tone from a carry-over
context: shapes # or weights, or none
