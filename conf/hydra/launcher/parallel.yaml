# Runs a sweep's jobs in parallel on this machine, dividing its cores. Requires speechlab[sweeps].
defaults:
  - joblib

n_jobs: 2 # each uses 1 to 3 GB of memory
pre_dispatch: n_jobs
batch_size: 1
