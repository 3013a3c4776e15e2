"""What the averaging rule changes in a model's own optimizer. The model that ships has none of it."""

import keras

from trimtab.training.strategies.rule import Rule

_ADAPTIVE = (keras.optimizers.Adam, keras.optimizers.Adamax, keras.optimizers.Nadam, keras.optimizers.RMSprop)
_WITH_VELOCITY = (keras.optimizers.SGD, keras.optimizers.RMSprop)


def is_adaptive(optimizer: keras.Optimizer) -> bool:
    return isinstance(optimizer, _ADAPTIVE)


def follow_rule(optimizer: keras.Optimizer, rule: Rule) -> None:
    scale = rule.step_scale
    if isinstance(getattr(optimizer, "beta_1", None), float):
        optimizer.beta_1 = min(optimizer.beta_1, rule.inner_momentum)
    if isinstance(optimizer, _WITH_VELOCITY) and rule.inner_momentum < optimizer.momentum < 1:
        scale *= (1 - rule.inner_momentum) / (1 - optimizer.momentum)  # A steady gradient still moves it as far.
        optimizer.momentum = rule.inner_momentum
    if scale != 1:  # Not through its learning rate, which may be a schedule, and which callbacks read and set.
        update = optimizer.update_step
        optimizer.update_step = lambda gradient, variable, rate: update(gradient, variable, rate * scale)
