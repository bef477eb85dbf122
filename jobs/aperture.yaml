# Outliers and scaling law 2 as published, on the studies from `lhcml simulate aperture --out lhcml-demo/aperture`.
# Omit method for the default extrapolation, which is more accurate.
study: aperture
files: ../lhcml-demo/aperture/studies
truth: ../lhcml-demo/aperture/truth.csv     # to compare the five detectors
detector: checked                           # DBSCAN, then the three criteria
method: paper
fit_turns: 1e5
predict_turns: 1e6
