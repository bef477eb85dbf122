# The published analysis of ObsBox triggers, on the inputs that `lhcml demo` simulates.
# For the default method, which finds more and needs no contamination, keep only study and files.
study: obsbox
files: ../lhcml-demo/obsbox/triggers
method: paper         # 29 features, PCA and an Isolation Forest; then DTW with complete linkage
window: 10            # turns per envelope point
components: 4
contamination: 0.001  # the fraction of bunches that is flagged, regardless of the data
