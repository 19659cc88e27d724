name: stored
method: bl-just
seed: 0
data:
  source: digits
  target: label
  labeled: 10
  unlabeled: []
  validation: 10
  test: 0.2
  seed: 0
  positive: null
  group: null
  input: null
  task: null
  image_size: null
  sample_rate: null
  decoder: beam
  lm_text: null
  ignore: []
  keep: []
  categorical: []
  text: []
  day_first: null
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
  reshape: true
  format_1: false
  refit: true
model:
  init: null
  name: mlp
  hidden: [8]
  dropout: 0.0
  batch_norm: false
params:
  noise: {low: 0.03, high: 0.8, log: true}
  tau: {low: 1.0e-05, high: 0.001, log: true}
  n1: {low: 0, high: 8}
  n2: {low: 19, high: 35}
  n3: {low: 0, high: 40}
  gamma_max: {low: 1.0, high: 8.0, log: true}
  alpha: {low: 0.003, high: 0.02, log: true}
  rho: {low: 0.001, high: 0.01, log: true}
  balance: {low: 0.3, high: 10.0, log: true}
  weight_decay: {low: 0.1, high: 1.5, log: true}
  forest_weight: {low: 0.0, high: 0.8}
  optimizer: adamw
  warmup_steps: 0
  clip_norm: 0.0
  precision: float32
  micro_batch: null
  augment: 1.0
  flip: false
  teacher_decay: 0.0
  acoustic_weight: 0.1
  temperature: 0.2
  mask_start: 0.02
  mask_span: 20
  codes: 256
  finetune: end
  label_smoothing: 0.1
  labeled_batch: 64
  unlabeled_batch: 128
  unsupervised_loss: self-labels
  schedule: cosine
  confidence_threshold: 0.35
  epochs: 3
search:
  trials: 2
  time_limit: null
  metric: error
  seed: 0
  sampler: tpe
  early_stopping: none
  siblings: 0
  confirm: {top: 1, seeds: 1, folds: 2}
  baselines: []
  simple_models: [linear]
  warm_start: null
resources: {workers: auto, gpus_per_worker: auto, pack: auto}
storage: null
python_path: []
include: []
revisions: {}
id: stored-20270108-670263
format_version: 4
data_fingerprint: 8930621d81f80d9d681367eb4c3e0233
code_fingerprint: null
baseline_spaces: {}
blend: null
