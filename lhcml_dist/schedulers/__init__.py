"""Scripts and commands for Slurm, HTCondor and a local background process."""
