# No logger. The run still writes metrics.json and report.html.
wandb: false
