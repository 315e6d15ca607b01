extends: any
unit: ipcg
clock_s: 0.190
pysfc_reference_hz: 126
ipa_vowels: true
vowel: '^[aeiouyx@29]'
clitics: [le, la, les, un, une, des, du, de, à, au, aux, en, et, je, tu, il, elle, "on", nous, vous,
  ils, elles, me, te, se, ne, ce, cet, cette, ces, mon, ma, mes, ton, ta, tes, son, sa, ses, que, qui]
