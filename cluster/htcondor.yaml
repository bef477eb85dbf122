# HTCondor, with a shared filesystem. Long stages are split over a job array.
scheduler: htcondor
nodes: 8                  # maximum number of jobs in an array
cpus: 2                   # per job
memory_gb: 4              # per job
gpus: 0
time: 2h
account:                  # the accounting group
setup:                    # shell commands
image:                    # an Apptainer image with this package installed
directives:               # extra lines of the submit description, such as ['requirements = OpSysMajorVer == 9']
shared_filesystem: true   # if false, HTCondor transfers the inputs and the results
connected: false          # if true, obsbox runs a Dask scheduler on the access point, which the workers must reach
