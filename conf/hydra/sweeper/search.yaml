# Optuna samples each job's values from ranges such as optimizer.lr='interval(1e-3,1e-2)', and
# optimises the monitored validation metric. Requires speechlab[sweeps].
defaults:
  - optuna

n_trials: 20
n_jobs: 1 # the number of concurrent trials; increase it together with hydra.launcher.n_jobs
sampler:
  seed: 1
  n_startup_trials: 6
