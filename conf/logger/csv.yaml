# Writes metrics.csv and hparams.yaml to csv/version_0 in the run directory.
csv: true
