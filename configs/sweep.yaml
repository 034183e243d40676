# A Weights & Biases sweep: do the findings depend on the number of factors or on the seed?
# It has no metric to maximise, since keeping the run with the most findings would void the error rate.
#   nfs demo
#   wandb sweep --project nfs-lightning configs/sweep.yaml
#   wandb agent SWEEP_ID
program: nfs_lightning
method: grid
parameters:
  n-factors:
    values: [4, 8, 16]
  seed:
    values: [0, 1, 2]
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - screen
  - runs/demo/demo_data.csv
  - --target=y
  - --wandb=online
  - ${args}
