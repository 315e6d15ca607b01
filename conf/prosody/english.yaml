extends: any
clitics: [a, an, the, and, but, or, as, at, by, for, from, in, of, "on", to, with, than, that, if,
  am, is, are, was, were, be, been, has, have, had, do, does, can, could, will, would, shall, should,
  i, he, she, it, we, you, they, me, him, us, them, my, his, her, its, our, your, their]
