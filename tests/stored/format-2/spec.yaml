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
  encoding: utf-8
  header: null
  sheet: null
  class_folder: null
  media_folder: null
  time_unit: null
  copies: remove
  format_1: false
  refit: false
model: {init: null, factory: tiny:build}
params:
  noise: {low: 0.03, high: 0.8, log: true}
  tau: {low: 1.0e-05, high: 0.001, log: true}
  n1: {low: 0, high: 8}
  n2: {low: 37, high: 74}
  n3: {low: 0, high: 40}
  gamma_max: {low: 0.3, high: 10.0, log: true}
  alpha: {low: 0.003, high: 0.02, log: true}
  rho: {low: 0.001, high: 0.01, log: true}
  balance: {low: 0.3, high: 10.0, log: true}
  optimizer: adamw
  warmup_steps: 0
  clip_norm: 0.0
  precision: float32
  micro_batch: null
  augment: 1.0
  flip: false
  temperature: 0.2
  mask_start: 0.02
  mask_span: 20
  codes: 256
  finetune: end
  label_smoothing: 0.1
  labeled_batch: 64
  unlabeled_batch: 128
  schedule: cosine
  weight_decay: 0.1
  confidence_threshold: 0.35
  unsupervised_loss: self-labels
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
include: []
id: stored-20270102-1fd5ba
format_version: 2
data_fingerprint: be98b40109c6d6a70561824d5ea71f29
code_fingerprint: 42879e73cd35d55eaa53cfa693dac701
baseline_spaces: {}
