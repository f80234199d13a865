#!/bin/bash
# One worker on each node, with all of that node's GPUs. The arguments are tfspk-train's:
#   sbatch deploy/train.slurm --params ecapa --data /shared/voxceleb/train --run /shared/runs/ecapa
#SBATCH --job-name=tfspk
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=24:00:00
# Two minutes before the limit the workers get SIGTERM and save.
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

status=0
# shellcheck disable=SC2016  # Each task fills in its own number.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -c '
    task="{\"type\": \"worker\", \"index\": $SLURM_PROCID}"
    TF_CONFIG="{\"cluster\": {\"worker\": [$WORKERS]}, \"task\": $task}" exec tfspk-train "$@"
' tfspk-train "$@" || status=$?

# --requeue only allows a repeat: Slurm itself repeats a job after pre-emption or a node's failure,
# but not at the time limit (143) or when a worker is lost (75). The latter may never mend.
if ((status == 143 || (status == 75 && ${SLURM_RESTART_COUNT:-0} < 20))); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
