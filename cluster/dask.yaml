# An existing Dask scheduler. Every worker needs this version of the package. The driver runs on this machine.
# Certificates for tls:// are read from Dask's configuration, under distributed.comm.tls.
scheduler: dask
address:    # such as tls://HOST:8786. Default: DASK_SCHEDULER_ADDRESS
workers:    # maximum number of concurrent units. Default: the cluster's thread count
