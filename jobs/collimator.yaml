# Spike recognition with the paper's five features, on the logs from
# `lhcml simulate collimator --out lhcml-demo/collimator`. Omit method for the default, which is more accurate.
study: collimator
data: ../lhcml-demo/collimator/logs
labels: ../lhcml-demo/collimator/truth.csv  # collimator, time, label
beam: ../lhcml-demo/collimator/beam.csv     # collimator, centre, sigma
method: paper
repeats: 30
folds: 10
align: 8                                    # then align 8 simulated collimators in each beam
