# The comparison of classifiers as published for collimator spikes, on the table from
# `lhcml simulate cv --out lhcml-demo/cv`.
study: cv
data: ../lhcml-demo/cv/table.csv
label: label
models: [lr, nn, svm, dt, rf, gb, ensemble]
repeats: 30
folds: 10
metric: precision
method: paper    # Tukey's HSD; the default corrects for overlapping training sets
selection: true  # permutation importance and sequential forward selection
