out: results
settle_seconds: 0
stages:
  triggers:
    report: false
    workers: 0
    study: obsbox
    files: triggers
    removed: keep
  tubes:
    report: false
    workers: 0
    study: nplm
    reference: reference.csv
    data: runs
    sigma: 2
    toys: 200
    max_toys: 400
    removed: keep
