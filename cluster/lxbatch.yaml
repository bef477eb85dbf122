# CERN's batch service. Run kinit first. Specify inputs on EOS as root://eosuser.cern.ch//eos/..., with the cern extra.
# This profile has not been run at CERN; lhcml doctor --cluster lxbatch checks it.
scheduler: htcondor
nodes: 20
cpus: 2
memory_gb: 4
gpus: 0
time: 8h          # sent as MaxRuntime
kerberos: true    # sent as SendCredential
setup:            # shell commands, such as the source line of an LCG view
directives:       # such as ['+AccountingGroup = "..."']
