"""A shop's visits, with a label of every kind. Each depends on `x`, `z` and `colour` in its own way."""

import numpy as np
import pandas as pd

TOPICS = ["music", "news", "sport"]


def visits(rows, seed=0, lacking=0.0):
    """Each label is null in about this share of the rows, whatever the others are."""
    random = np.random.default_rng(seed)
    x, z, colour = random.normal(size=rows), random.normal(size=rows), random.choice(["red", "green", "blue"], rows)
    has_topic = 3 * np.column_stack([z, x - 0.5, (colour == "blue") - 0.7]) + random.logistic(size=(rows, 3)) > 0
    sizes = np.argmax(2 * np.column_stack([x, z, -x - z]) + random.gumbel(size=(rows, 3)), axis=1)
    labels = {
        "click": np.where(2 * x + (colour == "red") + random.logistic(size=rows) > 1, "yes", "no"),
        "spend": 500 + 80 * z + 40 * (colour == "green") + random.normal(0, 30, rows),
        "topics": [[topic for topic, has in zip(TOPICS, row, strict=True) if has] for row in has_topic],
        "size": np.eye(3)[sizes].tolist(),
        "place": (np.column_stack([x + z, x - z]) + random.normal(0, 0.5, (rows, 2))).tolist(),
    }
    cells = {name: [None if random.random() < lacking else cell for cell in values] for name, values in labels.items()}
    return pd.DataFrame({"x": x, "z": z, "colour": colour, **cells})
