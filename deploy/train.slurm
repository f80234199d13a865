#!/bin/bash
# One worker on each node, with all of that node's GPUs. The arguments are tfspk-train's:
#   sbatch deploy/train.slurm --params ecapa --data /shared/voxceleb/train --run /shared/runs/ecapa
#SBATCH --job-name=tfspk
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=24:00:00
# Two minutes before the limit the workers get SIGTERM and save. A pre-empted job is queued again.
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

if [[ " $* " == *" --restart "* ]]; then
    echo "Leave out --restart: a job that is queued again would start over." >&2
    exit 2
fi

port=$((20000 + SLURM_JOB_ID % 10000))
WORKERS=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed "s/.*/\"&:$port\"/" | paste -sd, -)
export WORKERS

# shellcheck disable=SC2016  # Each task fills in its own number.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -c '
    task="{\"type\": \"worker\", \"index\": $SLURM_PROCID}"
    TF_CONFIG="{\"cluster\": {\"worker\": [$WORKERS]}, \"task\": $task}" exec tfspk-train "$@"
' tfspk-train "$@"
