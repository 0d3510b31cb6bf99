#!/bin/bash
# Lends the job's nodes to a coordinator that is already serving, until the job ends or is
# cancelled. What follows the script's name goes to `agent`.
#
#     sbatch --nodes=16 --gpus-per-node=8 attach.sbatch --access ~/agent.access
#
# FLEETMARK_BIN names the folder of the programs, if they are not on PATH.
#
#SBATCH --job-name=fleetmark-agents
#SBATCH --output=fleetmark-%j.out
#SBATCH --time=60
#SBATCH --exclusive
#SBATCH --no-kill
set -eu

# An agent takes its whole node, not a task's share.
gpus=${SLURM_GPUS_PER_TASK:+--gres=gpu:$SLURM_GPUS_ON_NODE}
unset SLURM_CPUS_PER_TASK SLURM_GPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_TRES_BIND SLURM_GPU_BIND \
    SLURM_NTASKS_PER_GPU

exec srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 \
    --overlap --whole --cpu-bind=none --no-kill --kill-on-bad-exit=0 --wait=0 \
    --propagate=NONE --mpi=none --export=ALL ${gpus:+"$gpus"} \
    "${FLEETMARK_BIN:+$FLEETMARK_BIN/}agent" --label "slurm_job=$SLURM_JOB_ID" "$@"
