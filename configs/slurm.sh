#!/usr/bin/env bash
# From the checkout, after `make install`:  sbatch configs/slurm.sh --preset paper --out /shared/runs/paper
# A job that is requeued or submitted again resumes from its last checkpoint.
#SBATCH --job-name=demogen
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=16
#SBATCH --time=24:00:00
#SBATCH --requeue
set -euo pipefail

FIRST_NODE=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export FIRST_NODE

# Single quotes, so that each node fills in its own rank. In Slurm 22.05 to 23.11, srun does not inherit
# --cpus-per-task, and would give each node one core.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -c '.venv/bin/accelerate launch \
    --config_file configs/several_nodes.yaml \
    --num_machines "$SLURM_NNODES" \
    --num_processes "$((SLURM_NNODES * SLURM_GPUS_ON_NODE))" \
    --machine_rank "$SLURM_NODEID" \
    --main_process_ip "$FIRST_NODE" \
    -m demogen run "$@"' demogen "$@"
