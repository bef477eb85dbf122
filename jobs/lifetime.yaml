# The surrogate and simplex as published, on the logs from `lhcml simulate lifetime --out lhcml-demo/lifetime`.
# Omit method for the default, which also avoids unstable settings.
study: lifetime
data: ../lhcml-demo/lifetime/logs
mode: PRERAMP       # the end of the injection plateau
method: paper       # LightGBM and Nelder-Mead
