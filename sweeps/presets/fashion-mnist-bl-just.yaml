# Fashion-MNIST: --set data.source=train.parquet --set data.test=test.parquet
method: bl-just
data:
  labeled: 250
search:
  trials: 16
