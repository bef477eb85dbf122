# Heating detection as published, on the exports from `lhcml simulate vacuum --out lhcml-demo/vacuum`.
# Omit method for the default, which is more accurate.
study: vacuum
data: ../lhcml-demo/vacuum/fills
labels: ../lhcml-demo/vacuum/truth.csv  # fill, gauge, label
method: paper                           # 3000 steps, 12 principal components, KNN and a network
folds: 4
