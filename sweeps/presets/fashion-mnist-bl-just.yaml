# Fashion-MNIST: --set data.source=train.parquet --set data.test=test.parquet
method: bl-just
data:
  labeled: 250
model: {name: cnn}
search:
  trials: 16
