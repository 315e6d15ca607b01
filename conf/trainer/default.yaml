# Lightning's Trainer. Its other arguments can be added with +trainer.NAME=VALUE.
accelerator: auto # CUDA if it is available, else the CPU
devices: 1
num_nodes: 1
strategy: auto
precision: auto # bfloat16 where the hardware supports it natively

# The first limit reached ends the run. If none is set, the limit is task.steps.
max_steps: null
max_epochs: null
max_time: null # DD:HH:MM:SS

accumulate_grad_batches: 1
gradient_clip_val: 1.0
log_every_n_steps: 25
