"""Finds the columns that a query may treat as text. It goes by tokens, since Spark needs the types to resolve one."""

import re
from collections.abc import Sequence
from functools import lru_cache

from trimtab.serving.columns import folded
from trimtab.serving.spellings import SPELLINGS

_NAME = r"(?:`(?:[^`]|``)*`|\w+)"
_TOKEN = re.compile(
    rf"""--[^\n]*|/\*.*?\*/|(r?'(?:[^'\\]|\\.)*'|r?"(?:[^"\\]|\\.)*"|::|:\w+|\|\||[<>=!]+)|(?:{_NAME}\.)*({_NAME})|(\S)""",
    re.DOTALL,
)
_TEXT_FUNCTION = re.compile(
    r"replace|regexp\w*|translate|substr\w*|split\w*|left|right|[lrb]?trim|lower|upper|[lu]case|initcap|len|\w*length"
    r"|startswith|endswith|contains|instr|locate|position|find_in_set|[ir]?like|concat\w*|[lr]pad|overlay|reverse"
    r"|repeat|format_string|printf|string|ascii|encode|decode|base64|levenshtein|soundex|mask|hash|xxhash64|md5|sha\d?"
    r"|crc32|str_to_map|from_csv|(?:try_)?to_(?:date|timestamp\w*|unix_timestamp|number)|unix_timestamp|nullif"
)
# These give back one of their arguments.
_CHOOSING = frozenset(("coalesce", "nvl", "nvl2", "ifnull", "if", "greatest", "least", "min", "max", "first", "last"))
_CHOOSING |= {"any_value", "lag", "lead", "min_by", "max_by"}
_COMPARISONS = frozenset(("=", "==", "!=", "<>", "<=>", "<", "<=", ">", ">="))
_PLAIN = re.compile(f"{SPELLINGS['number'].pattern}|{SPELLINGS['iso'].pattern}", re.IGNORECASE)
_MARGIN = [""] * 5


@lru_cache(maxsize=8)
def names_used_as_text(sql: str, params: tuple[tuple[str, str], ...] = ()) -> frozenset[str]:
    """Folded names. `params` are the `:name` markers that stand for text."""
    literals = {f":{folded(name)}": f"'{value}'" for name, value in params}
    found = [token for groups in _TOKEN.findall(folded(sql)) if (token := "".join(groups))]
    tokens = [*_MARGIN, *(literals.get(token, token) for token in found), *_MARGIN]
    around, ends = _brackets(tokens)
    places = {at: name for at, token in enumerate(tokens) if (name := _name(token)) and tokens[at + 1] != "("}
    names = {name for at, name in places.items() if _is_text(tokens, at, around, ends)}
    aliases = [(name, _name(tokens[at + 2])) for at, name in places.items() if tokens[at + 1] == "as"]
    while renamed := {name for name, alias in aliases if alias in names} - names:
        names |= renamed
    return frozenset(names)


def _name(token: str) -> str:
    if token.startswith("`"):
        return token[1:-1].replace("``", "`").strip()
    return token if re.fullmatch(r"\w+", token) and not token.isdecimal() else ""


def _brackets(tokens: Sequence[str]) -> tuple[list[int], dict[int, int]]:
    """For each token, where the bracket around it opens, or 0; and where each bracket closes."""
    around, ends, opened = [], {}, [0]
    for at, token in enumerate(tokens):
        if token == ")" and len(opened) > 1:
            ends[opened.pop()] = at
        around.append(opened[-1])
        if token == "(":
            opened.append(at)
    return around, ends


def _is_text(tokens: Sequence[str], at: int, around: Sequence[int], ends: dict[int, int]) -> bool:
    """Follows a value outwards, for as long as brackets and functions hand it on unchanged."""
    first = last = at
    while not _has_text_beside(tokens, first, last, ends):
        if (start := around[first]) not in ends:
            return False
        function, end = tokens[start - 1], ends[start]
        if _TEXT_FUNCTION.fullmatch(function):
            return True
        if function in _CHOOSING:
            is_argument = tokens[first - 1] in ("(", ",") and tokens[last + 1] in (",", ")")
            if not is_argument:
                return False
            if any(_is_wording(tokens[i]) and tokens[i - 1] in ("(", ",") for i in range(start, end)):
                return True
            first, last = start - 1, end
        elif not _name(function) or function in ("select", "where", "and", "or", "not", "when", "on"):
            first, last = start, end
        else:
            return False
    return True


def _has_text_beside(tokens: Sequence[str], first: int, last: int, ends: dict[int, int]) -> bool:
    before, following = tokens[first - 1], last + 1 + (tokens[last + 1] == "not")
    after, operand = tokens[following], tokens[following + 1]
    if "||" in (before, after) or after in ("like", "ilike", "rlike", "regexp"):
        return True
    if after in ("as", "::") and operand in ("string", "varchar", "char"):
        return True
    if (before in _COMPARISONS or before == "else") and _is_wording(tokens[first - 2]):
        return True
    if after == "in":
        return any(map(_is_wording, tokens[following : ends.get(following + 1, 0)]))
    if after == "is":  # IS [NOT] DISTINCT FROM
        rest = tokens[following + 1 + (operand == "not") :]
        return rest[0] == "distinct" and _is_wording(rest[2])
    is_compared = after in _COMPARISONS or after in ("between", "else") or (before, after) == ("case", "when")
    return is_compared and _is_wording(operand)


def _is_wording(token: str) -> bool:
    """Whether it is a quoted literal that is no plain number or ISO date."""
    return token.endswith(("'", '"')) and not _PLAIN.fullmatch(token.removeprefix("r")[1:-1])
