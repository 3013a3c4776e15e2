"""The made-up data of the example projects, as files by name."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, ImageDraw

Files = dict[str, bytes]

_VECTOR = {"type": "udt", "class": "org.apache.spark.ml.linalg.VectorUDT", "pyClass": "pyspark.ml.linalg.VectorUDT"}


def customers() -> Files:
    """Made-up subscribers, whose leaving depends on their plan, age of account and support calls."""
    random, rows = np.random.default_rng(0), 20_000
    plan = random.choice(["basic", "plus", "team"], rows, p=[0.5, 0.3, 0.2])
    months, calls = random.integers(1, 72, rows), random.poisson(1.5, rows)
    hours = random.gamma(2, 6, rows).round(1)
    odds = 0.5 - 0.05 * months + 0.7 * calls * (plan == "basic") - 0.12 * (hours - 12) + 1.5 * (plan == "team")
    table = pd.DataFrame(
        {
            "customer_id": np.arange(rows),
            "plan": plan,
            "region": random.choice(["north", "south", "east", "west"], rows),
            "months": months,
            "support_calls": calls,
            "weekly_hours": np.where(random.random(rows) < 0.02, np.nan, hours),
            "left": np.where(random.logistic(size=rows) < 1.5 * odds, "yes", "no"),
        }
    )
    return {"data/customers.csv": table.to_csv(index=False).encode()}


def shapes() -> Files:
    """Pale shapes on dark ground, as PNG and JPEG files of many sizes."""
    random, files = np.random.default_rng(0), {}
    for number in range(1800):
        name, side = ("circle", "square", "triangle")[number % 3], int(random.integers(32, 64))
        image = Image.new("RGB", (side, side), tuple(random.integers(0, 80, 3).tolist()))
        x, y, radius = (side * random.uniform([0.4, 0.4, 0.25], [0.6, 0.6, 0.38])).tolist()
        corners = {"circle": 48, "square": 4, "triangle": 3}[name]
        colour = tuple(random.integers(150, 256, 3).tolist())
        ImageDraw.Draw(image).regular_polygon((x, y, radius), corners, random.uniform(-15, 15), colour)
        kind, buffer = ("png", "jpeg")[number % 2], io.BytesIO()
        image.save(buffer, kind)
        files[f"data/shapes/{name}/{number:04d}.{kind}"] = buffer.getvalue()
    return files


def baskets(rows: int = 20_000, width: int = 100_000) -> Files:
    """A few products a basket, out of the 1,000 that sell. Each has a price, and the total has noise of size 1."""
    random = np.random.default_rng(0)
    products, prices = np.sort(random.choice(width, 1000, replace=False)), random.uniform(1, 10, 1000)
    vectors, totals = [], random.normal(size=rows)
    for row in range(rows):
        chosen, counts = np.unique(random.integers(0, 1000, random.integers(2, 15)), return_counts=True)
        vectors.append({"type": 0, "size": width, "indices": products[chosen], "values": counts.astype(float)})
        totals[row] += prices[chosen] @ counts
    parts = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    table = pa.table({"products": pa.array(vectors, pa.struct(parts)), "total": totals})
    # Spark keeps its own schema in a Parquet file, and knows a vector by that.
    types = {"products": _VECTOR, "total": "double"}
    fields = [{"name": name, "type": kind, "nullable": True, "metadata": {}} for name, kind in types.items()]
    schema = {"org.apache.spark.sql.parquet.row.metadata": json.dumps({"type": "struct", "fields": fields})}
    return {"data/baskets.parquet": _parquet(table.replace_schema_metadata(schema))}


def waves() -> Files:
    """Sine waves of different lengths, frequencies and phases, with and without noise of size 0.3."""
    random = np.random.default_rng(0)
    clean = [
        np.sin(random.uniform(0.15, 0.5) * np.arange(length) + random.uniform(0, 2 * np.pi))
        for length in random.integers(20, 41, 3000)
    ]
    noisy = [wave + random.normal(0, 0.3, len(wave)) for wave in clean]
    return {"data/waves.parquet": _parquet(pa.table({"noisy": noisy, "clean": clean}))}


def offers(users: int = 500, items: int = 200, shown: int = 60) -> Files:
    """Items that users were shown, and whether they clicked. That follows an item's appeal, and the user's taste."""
    random = np.random.default_rng(0)
    genres, appeal, parts = random.integers(0, 5, items), random.normal(0, 0.7, items), []
    names = np.array([f"item-{item:03d}" for item in range(items)])
    for user in range(users):
        odds = appeal + 3.5 * (genres == random.integers(0, 5)) - 2.5
        order, is_liked = random.permutation(items), random.logistic(size=items) < odds
        earlier, now = order[shown:], order[:shown]
        history = names[earlier[is_liked[earlier]][:12]].tolist()
        fold = "test" if user % 8 == 0 else "validation" if user % 8 == 1 else "train"
        shown_rows = {"item": names[now], "history": [history] * shown, "clicked": is_liked[now]}
        parts.append(pd.DataFrame({"user": f"user-{user:03d}", **shown_rows, "fold": fold}))
    return {"data/offers.parquet": _parquet(pa.Table.from_pandas(pd.concat(parts), preserve_index=False))}


def sales(shops: int = 12, days: int = 730) -> Files:
    """Daily sales that follow the weekday, promotions and each shop's slowly wandering level, with 8% of noise."""
    random = np.random.default_rng(0)
    level = random.normal(5, 0.3, (shops, 1)) + random.normal(0, 0.01, (shops, days)).cumsum(axis=1)
    dates, promotion = pd.date_range("2024-01-01", periods=days), random.random((shops, days)) < 0.15
    weekly = np.array([-0.2, -0.15, -0.1, 0, 0.15, 0.35, -0.05])[dates.day_of_week]
    sold = np.exp(level + weekly + 0.35 * promotion + random.normal(0, 0.08, (shops, days)))
    table = pd.DataFrame(
        {
            "day": np.tile(dates.date, shops),
            "shop": np.repeat([f"shop-{shop:02d}" for shop in range(shops)], days),
            "promotion": promotion.ravel(),
            "sold": sold.round().astype(int).ravel(),
        }
    )
    return {"data/sales.csv": table.to_csv(index=False).encode()}


def reviews(rows: int = 4000) -> Files:
    """A few remarks a review. `not` turns one round, so single words do not tell enough."""
    random = np.random.default_rng(0)
    parts = ["fabric", "zip", "fit", "colour", "stitching", "lining", "collar", "finish"]
    verdicts = {"lovely": 1, "perfect": 1, "sturdy": 1, "great": 1, "flimsy": -1, "awful": -1, "cheap": -1, "wrong": -1}
    asides = ["It came on Tuesday.", "A gift for my brother.", "My second order here.", "Bought for a trip.", ""]
    texts, moods = [], np.zeros(rows)
    for row in range(rows):
        remarks = [str(random.choice(asides))]
        for part in random.choice(parts, random.integers(1, 4), replace=False):
            verdict, is_denied = str(random.choice(list(verdicts))), random.random() < 0.4
            remarks.append(f"The {part} is {'not ' * is_denied}{verdict}.")
            moods[row] += -verdicts[verdict] if is_denied else verdicts[verdict]
        texts.append(" ".join(random.permutation(remarks)).strip())
    price, shop = random.gamma(4, 15, rows).round(2), random.choice(["web", "outlet", "high street"], rows)
    odds = -3 * moods + (price - 60) / 15 + 1.5 * (shop == "web") - 1
    returned = np.where(random.logistic(size=rows) < odds, "yes", "no")
    table = pd.DataFrame({"review": texts, "price": price, "shop": shop, "returned": returned})
    return {"data/reviews.csv": table.to_csv(index=False).encode()}


def _parquet(table: pa.Table) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()
