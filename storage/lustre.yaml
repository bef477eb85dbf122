# Lustre or EOS, where metadata operations are slow: fewer, larger segments and stronger compression.
# Not measured on either.
segment_files: 512
segment_gb: 50
segment_series: 262144
chunk_series: 4096
codec: zstd
level: 3
