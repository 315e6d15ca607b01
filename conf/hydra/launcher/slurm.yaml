# Submits a sweep's jobs to a SLURM cluster. Requires speechlab[cluster].
defaults:
  - submitit_slurm

partition: null
nodes: ${trainer.num_nodes}
tasks_per_node: ${trainer.devices}
gpus_per_node: ${trainer.devices} # null for CPU-only jobs
cpus_per_task: 8
mem_gb: 32
timeout_min: 240
max_num_timeout: 20 # a job that times out is requeued, and resumes from last.ckpt
