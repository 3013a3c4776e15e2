"""For `trimtab predict`: derives a model's features from a table as its training did, and leaves every row in."""

import re
from collections.abc import Sequence

from trimtab.errors import InputError
from trimtab.serving.columns import folded
from trimtab.serving.encoder import Encoding
from trimtab.store.query import Definition, Query

AS_THEY_ARE = "--set source.sql='SELECT * FROM source'"


def feature_query(encoding: Encoding) -> Query:
    """Of the features that are more than a column of the source, however that spells its name."""
    query = Query.from_json(encoding.query) if encoding.query else Query()
    own = {f.name: Definition.plain(f.source_name or f.name).text for f in encoding.features}
    return Query(query.sql, {name: one for name, one in query.derived.items() if one.text != own.get(name, one.text)})


def refuse_if_redefined(encoding: Encoding, sql: str) -> None:
    """For a model that carries no query, whose run logged `sql`: a feature may differ from the column of its name."""
    for feature in encoding.features:
        spelt = re.escape(folded(feature.source_name or feature.name))
        name = rf"(?:`{spelt}`|(?<![\w`']){spelt}(?![\w`'(]))"
        rest = re.sub(rf"((?:select|distinct|,)\s+(?:\w+\.)?{name})\s+as\s+{name}", r"\1", folded(sql))
        if len(re.findall(name, rest)) > 1 and re.search(rf"(?:\bas|\bend|[)\d])\s+{name}\s*(?:,|from\b)", rest):
            raise InputError(
                f"The model's feature '{feature.name}' was derived in training, and may differ from the column "
                f"of that name. Pass a query that gives the features with --set source.sql=..., or {AS_THEY_ARE} if "
                f"the source has them. Training's was: {' '.join(sql.split())[:2000]}"
            )


def expressions_for(query: Query, names: Sequence[str]) -> dict[str, str]:
    """SQL for each derived feature that a table with the columns `names` does not hold yet."""
    present = set(map(folded, names))
    ready = [name for name, one in query.derived.items() if folded(name) in present and not one.shadows]
    found = {}
    for name, one in query.derived.items():
        if name in ready:
            continue
        if one.inputs is None:
            problem = "that takes more than a row of the source"
        elif absent := [column for column in one.inputs if folded(column) not in present]:
            problem = f"the source has no column '{absent[0]}'"
        elif ready and one.shadows:
            problem = f"this source has the derived column '{ready[0]}', so its '{name}' may be derived already"
        else:
            found[name] = one.text
            continue
        as_it_is = f" If the source's '{name}' is that feature, pass {AS_THEY_ARE}." * (folded(name) in present)
        raise InputError(
            f"The model's feature '{name}' is {one.text[:200]}, and {problem}. Pass a query that gives the features "
            f"with --set source.sql=...{as_it_is} Training's was: {' '.join(query.sql.split())[:2000]}"
        )
    return found
