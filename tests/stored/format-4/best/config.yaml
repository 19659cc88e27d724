name: stored
method: bl-just
seed: 1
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
params: {optimizer: adamw, warmup_steps: 0, clip_norm: 0.0, precision: float32, micro_batch: null, 
    augment: 1.0, flip: false, teacher_decay: 0.0, acoustic_weight: 0.1, temperature: 0.2, 
    mask_start: 0.02, mask_span: 20, codes: 256, finetune: end, label_smoothing: 0.1, labeled_batch: 
    64, unlabeled_batch: 128, unsupervised_loss: self-labels, schedule: cosine, confidence_threshold: 
    0.35, epochs: 3, noise: 0.06, tau: 0.0001, n1: 5, n2: 20, n3: 20, gamma_max: 3.0, alpha: 0.008, 
    rho: 0.003, balance: 2.0, weight_decay: 0.4, forest_weight: 0.5}
search:
  trials: 1
  metric: error
  early_stopping: none
  confirm: false
  baselines: []
python_path: []
include: []
revisions: {}
format_version: 4
data_fingerprint: 8930621d81f80d9d681367eb4c3e0233
code_fingerprint: null
blend:
  members:
    bl-just: {weight: 0.6766}
    linear:
      weight: 0.7852
      params: {c: 100.0}
  biases: {'0': 0.01, '1': -0.04, '2': 0.136, '3': -0.045, '4': -0.008, '5': 0.033, '6': -0.05, '7': 
      0.01, '8': 0.027, '9': -0.072}
  offsets: {}
