#!/usr/bin/env bash
# Trains on SLURM until the budget is spent, through any number of time limits and pre-emptions.
#
#   sbatch scripts/train.sbatch go19-gpu run.dir=runs/big
#   sbatch --nodes=8 --partition=gpu scripts/train.sbatch atari-muzero env.id=ALE/Pong-v5 run.dir=runs/pong
#
# Submit it with muzero on PATH. Every node must see run.dir. One task is one rank, and takes one GPU.
#SBATCH --job-name=muzero
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Some versions of SLURM do not pass --cpus-per-task on to srun.
srun --wait=60 --cpus-per-task="$SLURM_CPUS_PER_TASK" muzero train "$@" --continue
status=$?
if [ $status -eq 75 ]; then  # stopped by a signal, and saved
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
