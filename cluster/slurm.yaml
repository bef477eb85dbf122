# Slurm, on CPUs. Copy this file to ~/.config/lhcml/cluster/ and edit it, or override keys as in cluster.nodes=8.
scheduler: slurm
nodes: 2
cpus: 4            # per node
memory_gb: 8       # per node
time: 1h           # time limit; a run that needs longer is requeued, and resumes
account:
partition:
setup:             # shell commands, such as [module load python]
image:             # an Apptainer image with this package installed
directives:        # extra sbatch options, such as [--qos=long]
interface:         # the network interface between nodes, such as ib0
