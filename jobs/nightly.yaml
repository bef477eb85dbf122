# A nightly campaign, on the inputs that `lhcml demo` simulates. Run it with: lhcml campaign run jobs/nightly.yaml
out: ../lhcml-demo/nightly       # or s3://bucket/prefix
settle_seconds: 0                # omit this in production: the default is 300
# notify: {webhook: $LHCML_WEBHOOK}

stages:
  instabilities:                 # features and anomalies of each new ObsBox trigger, by fill
    study: obsbox
    files: ../lhcml-demo/obsbox/triggers
    # cluster: slurm

  drift_tubes:                   # the kernel test on each new run
    study: nplm
    reference: ../lhcml-demo/nplm/reference.csv
    data: ../lhcml-demo/nplm/runs
    max_toys: 2000

  heating:                       # vacuum gauges, ranked for each fill
    study: vacuum
    data: ../lhcml-demo/vacuum/fills
