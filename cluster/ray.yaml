# An existing Ray cluster. Every node needs this version of the package. The driver runs on this machine.
# The authentication token is read from Ray's environment variables: RAY_AUTH_MODE, and RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH.
scheduler: ray
address:    # HOST:PORT of the head node. Default: RAY_ADDRESS, or the cluster that this machine is part of
workers:    # Default: as many as the cluster's resources allow
