name: stored
method: bl-just
seed: 0
data:
  source: digits
  target: label
  labeled: 50
  unlabeled: []
  validation: 100
  test: 0.2
  seed: 0
  group: null
  input: null
  task: null
  image_size: null
  sample_rate: null
  ignore: []
  keep: []
  categorical: []
  decimal: null
  no_label: null
  label_case: null
  refit: false
model:
  init: null
  name: mlp
  hidden: [8]
  dropout: 0.0
  batch_norm: false
params:
  gamma_max: {low: 0.05, high: 20.0, log: true}
  alpha: {low: 0.0005, high: 0.02, log: true}
  rho: {low: 0.0001, high: 0.01, log: true}
  tau: {low: 1.0e-05, high: 0.003, log: true}
  n1: {low: 0, high: 20}
  n2: {low: 10, high: 30}
  n3: {low: 0, high: 40}
  labeled_batch: 32
  unlabeled_batch: 96
  optimizer: adamw
  weight_decay: 0.01
  warmup_steps: 0
  clip_norm: 0.0
  precision: float32
  micro_batch: null
  augment: 1.0
  flip: false
  finetune: end
  unsupervised_loss: infonce
  temperature: 0.2
  mask_start: 0.02
  mask_span: 20
  codes: 256
  epochs: 3
search:
  trials: 2
  time_limit: null
  metric: error
  seed: 0
  sampler: tpe
  early_stopping: none
  siblings: 0
  confirm: false
  baselines: []
  warm_start: null
resources: {workers: auto, gpus_per_worker: auto, pack: auto}
storage: null
python_path: []
id: stored-20270102-476076
format_version: 1
data_fingerprint: 7b5316898f02dfcce701ce06e39e4a1c
baseline_spaces: {}
