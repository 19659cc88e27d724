# CIFAR-10 at the scale of the Meta-Semi paper, for GPUs:
# --set data.source=train.parquet --set data.test=test.parquet
method: meta-semi
data:
  labeled: 4000
  validation: 5000
model: {name: wrn-28-2}
params:
  epochs: 300
  steps_per_epoch: 500
  labeled_batch: 25
  unlabeled_batch: 75
  flip: true
  augment: 2
  warmup_steps: 0
  beta: {low: 0.1, high: 2, log: true}
  lr: {low: 0.03, high: 0.2, log: true}
  weight_decay: {low: 5e-5, high: 1e-3, log: true}
  teacher_decay: 0.999
  teacher_temperature: 1
  label_smoothing: 0
search:
  trials: 16
