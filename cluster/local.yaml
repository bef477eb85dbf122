# This machine: the default. Copy this file, edit it, and pass its path to --cluster to set resource limits.
# Without limits, a run uses what the CPU affinity, the cgroups and any Slurm allocation allow.
workers:     # 0 runs in one process; by default, workers start once the remaining work outweighs their start-up time
cpus:        # maximum number of cores
memory_gb:   # memory limit for planning
