#!/bin/bash
# Trains one model on two nodes with four workers each. Submit it with:
#
#     sbatch examples/slurm.sbatch examples/digits.py
#
# Slurm starts one task on each node. That task is `run`, which divides the node's cores and GPUs
# among its workers. For GPUs, add --gpus-per-node=4.

#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=01:00:00

set -euo pipefail

# Only workers that know this secret can join. srun passes it on to them.
COLLECTIVE_TOKEN=$(python3 -c 'import secrets; print(secrets.token_hex(32))')
export COLLECTIVE_TOKEN

# Some versions of srun do not take --cpus-per-task from the lines above.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit \
  collective-strategy run -n 4 --nodes auto "$@"
