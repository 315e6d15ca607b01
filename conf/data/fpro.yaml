# The fpro tables of the original SFC tools.
name: fpro
