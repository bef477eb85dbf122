# The kernel test with the settings of the drift-tube study, on the inputs that `lhcml demo` simulates.
# For the default method, which needs no tuning, keep only study, reference and data.
study: nplm
reference: ../lhcml-demo/nplm/reference.csv
data: ../lhcml-demo/nplm/runs     # one batch in each file
columns: [t1, t2, t3, t4, slope]  # four drift times and the track's angle
method: paper
sigma: 4.5                        # in standard deviations of the reference
centres: 2000
penalty: 1.0e-7
reference_size: 2000              # events in each fit; the remaining events supply the toys
toys: 1000
