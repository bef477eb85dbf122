# A local disk: the default. Copy this file, edit it, and pass its path as `store`.
segment_files: 32       # maximum number of trigger files in a segment
segment_gb: 2           # their maximum size on disk; a killed worker loses this much work
segment_series: 65536   # a segment is closed at this many series; each takes 2.4 kB of worker memory
chunk_series: 1024      # series in a chunk, which is compressed and read as a whole
codec: lz4              # lz4, zstd or zlib
level: 5                # compression level
