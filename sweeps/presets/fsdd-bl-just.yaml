# Spoken digits, transcribed: --set data.source=fsdd.parquet
method: bl-just
data:
  target: text
  labeled: 100
model: {name: conformer}
search:
  trials: 16
