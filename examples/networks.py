"""Builders for own_networks.approx.toml. Each imports its framework lazily, so that a worker
loads only the one that it needs."""


def torch_network(input_count: int, width: int):
    from torch import nn

    return nn.Sequential(
        nn.Linear(input_count, width), nn.GELU(), nn.Dropout(0.02), nn.Linear(width, 1)
    )


def keras_network(input_count: int):
    from keras import Input, Sequential, layers

    hidden = [layers.Dense(32), layers.BatchNormalization(), layers.Activation("gelu")]
    return Sequential([Input((input_count,)), *hidden, layers.Dense(1)])
