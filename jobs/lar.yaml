# The published loss, on the inputs of `lhcml simulate lar --out lhcml-demo/lar`.
# Omit method for the default loss, which also detects slow faults.
study: lar
train: ../lhcml-demo/lar/good
data: ../lhcml-demo/lar/runs
grl: ../lhcml-demo/lar/grl.xml
method: paper    # each event's mean squared error. The paper's threshold, 1.3, assumes its own input scaling
