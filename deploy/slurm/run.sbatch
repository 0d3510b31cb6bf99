#!/bin/bash
# Measures the job's nodes. What follows the script's name goes to `coordinator run`.
#
#     sbatch --nodes=16 --gpus-per-node=8 run.sbatch [PLAN.toml] [--pairs quick]
#
# It leaves fleetmark-JOB.out, the report fleetmark-JOB.html and the state folder fleetmark-JOB.
# FLEETMARK_BIN names the folder of the programs, if they are not on PATH.
#
#SBATCH --job-name=fleetmark
#SBATCH --output=fleetmark-%j.out
#SBATCH --time=30
#SBATCH --exclusive
#SBATCH --no-kill
set -eu

# A state folder for each job lets several run at once.
exec "${FLEETMARK_BIN:+$FLEETMARK_BIN/}coordinator" run --slurm --state "fleetmark-$SLURM_JOB_ID" "$@"
