# Spoken digits, transcribed: --set data.source=fsdd.parquet
method: bl-just
data:
  target: text
  labeled: 100
search:
  trials: 16
