# Spoken digits, transcribed: --set data.source=fsdd.parquet
method: bl-just
data:
  target: text
  labeled: 100
params:
  unsupervised_loss: [best-rq, cpc]
search:
  trials: 16
