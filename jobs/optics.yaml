# Regression of quadrupole errors as published, on the ring from `lhcml simulate optics --out lhcml-demo/optics`.
# Omit method for the default, which is more accurate and needs no training.
study: optics
model: ../lhcml-demo/optics/twiss_elements.dat
measurement: ../lhcml-demo/optics/measurement
method: paper
regressors: [ridge, forest, network]
samples: 10000
folds: 5
