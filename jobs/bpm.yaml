# The published LHC cleaning, on the kicks from `lhcml simulate bpm --out lhcml-demo/bpm`.
# Omit method for the default, which is more accurate.
study: bpm
files: ../lhcml-demo/bpm/kicks
method: paper       # omc3's threshold, SVD and tune cuts, then its Isolation Forest
unit: mm
max_peak: 20
