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
params: {optimizer: adamw, warmup_steps: 0, clip_norm: 0.0, precision: float32, micro_batch: null, 
    augment: 1.0, flip: false, temperature: 0.2, mask_start: 0.02, mask_span: 20, codes: 256, 
    finetune: end, label_smoothing: 0.1, labeled_batch: 64, unlabeled_batch: 128, schedule: cosine, 
    weight_decay: 0.1, confidence_threshold: 0.35, unsupervised_loss: self-labels, epochs: 3, noise: 
    0.031131777231054043, tau: 0.0005581780936148711, n1: 1, n2: 71, n3: 19, gamma_max: 
    0.6100151166872072, alpha: 0.003459983080089291, rho: 0.00208094789395353, balance: 
    4.6727827188856415}
search:
  trials: 1
  metric: error
  early_stopping: none
  confirm: false
  baselines: []
python_path: []
include: []
format_version: 2
data_fingerprint: be98b40109c6d6a70561824d5ea71f29
code_fingerprint: 42879e73cd35d55eaa53cfa693dac701
