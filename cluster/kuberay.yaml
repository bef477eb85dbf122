# A RayCluster on Kubernetes, through Ray Client, which needs the kuberay extra. Its image needs this version of the
# package, and the same Python and Ray as here. First: kubectl port-forward service/NAME-head-svc 10001
scheduler: ray
address: ray://127.0.0.1:10001
workers: 16     # the autoscaler adds pods for them
check: false    # skip the capacity check, since those pods do not exist yet
