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
  group: null
  input: null
  task: null
  image_size: null
  sample_rate: null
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
    augment: 1.0, flip: false, temperature: 0.2, mask_start: 0.02, mask_span: 20, codes: 256, 
    finetune: end, label_smoothing: 0.1, labeled_batch: 64, unlabeled_batch: 128, schedule: cosine, 
    confidence_threshold: 0.35, unsupervised_loss: self-labels, epochs: 3, noise: 0.06, tau: 0.0001, 
    n1: 5, n2: 20, n3: 20, gamma_max: 3.0, alpha: 0.008, rho: 0.003, balance: 2.0, weight_decay: 0.4,
  forest_weight: 0.5}
search:
  trials: 1
  metric: balanced_error
  early_stopping: none
  confirm: false
  baselines: []
python_path: []
include: []
revisions: {}
format_version: 3
data_fingerprint: 8930621d81f80d9d681367eb4c3e0233
code_fingerprint: null
blend:
  members:
    bl-just: {weight: 0.6767}
    kernel:
      weight: 1.898
      params: {gamma: 1.0, alpha: 0.01}
  biases: {'0': 0.03, '1': -0.053, '2': 0.138, '3': -0.049, '4': -0.012, '5': 0.035, '6': -0.051, '7': 
      0.019, '8': 0.036, '9': -0.093}
  offsets: {'0': 0.612, '1': 0.158, '2': 1.082, '3': 0.177, '4': 0.358, '5': 0.645, '6': 0.167, '7': 
      0.538, '8': 0.654}
