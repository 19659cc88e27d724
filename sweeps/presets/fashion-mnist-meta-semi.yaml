# Fashion-MNIST: --set data.source=train.parquet --set data.test=test.parquet
method: meta-semi
data:
  labeled: 250
model: {name: cnn}
search:
  trials: 16
