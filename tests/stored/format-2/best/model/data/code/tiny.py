from torch import nn


def build(input_shape):
    return nn.Sequential(nn.Linear(input_shape[0], 8), nn.ReLU())
