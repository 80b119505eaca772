# A W&B sweep: one run for each method and ε. The runs on a table add up, so a ledger caps them.
#
#   export DPGEN_DATA=private.csv DPGEN_SCHEMA=schema.yaml
#   wandb sweep --project dpgen configs/sweep.yaml
#   wandb agent ENTITY/dpgen/SWEEP_ID
#
# W&B stores this file. The paths come from the environment, so that it never sees them.
program: train.py
method: grid

parameters:  # any flags of `dpgen train`
  method:
    values: [boosted-gan, pgb-drs, privbayes]
  epsilon:
    values: [0.3, 1]

command:
  - dpgen
  - train
  - --data=${envvar:DPGEN_DATA}
  - --schema=${envvar:DPGEN_SCHEMA}
  - --wandb=online
  - --ledger=sweep-ledger.json
  - --cap=3.9  # the grid's sum; a run past it is refused
  - ${args}
