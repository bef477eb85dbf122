# Slurm, on GPUs. device=auto means cuda here, and gpus_per_worker=0.25 puts four workers on each GPU.
scheduler: slurm
nodes: 1
cpus: 4            # per node
memory_gb: 8       # per node
gpus: 1            # per node
gpu_type:          # such as a100
time: 1h
account:
partition:
setup:             # shell commands, such as [module load cuda]
image:
directives:
