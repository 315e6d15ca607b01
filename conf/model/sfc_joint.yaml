# The classic generators, fitted by backpropagation through their sum.
name: sfc_joint
shared: false
knows_side: false
context: none
