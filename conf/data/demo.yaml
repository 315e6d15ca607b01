# The bundled synthetic corpus: Mandarin, or data.language=swahili.
name: demo
language: ${oc.select:task.demo_language,null}
