# CIFAR-10: --set data.source=train.parquet --set data.test=test.parquet
method: meta-semi
data:
  labeled: 1000
model: {name: cnn}
params:
  flip: true
search:
  trials: 16
