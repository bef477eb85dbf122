# The random search for a network, as published for vacuum gauges, on the table from
# `lhcml simulate sweep --out lhcml-demo/sweep`.
study: sweep
data: ../lhcml-demo/sweep/table.csv
label: label
model: nn
space:
  hidden: {low: 16, high: 256}  # a range
  layers: [1, 2, 3]             # choices
sampler: random
trials: 20
folds: 4
metric: recall
