# <composition>/<tr|cv|tt>/{mix,aux_,ref}.txt, as published and as `speechlab simulate` writes.
name: extraction_lists
