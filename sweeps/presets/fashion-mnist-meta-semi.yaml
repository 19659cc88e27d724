# Fashion-MNIST: --set data.source=train.parquet --set data.test=test.parquet
method: meta-semi
data:
  labeled: 250
search:
  trials: 16
