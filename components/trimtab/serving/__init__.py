"""The encoder and the served model. A copy ships inside each model, so imports here are relative.

The types that the rest of Trimtab works with are named here. None of them needs TensorFlow.
"""

from .columns import Array, ColumnError, folded
from .encoder import Encoding
from .kinds.category import CategoryColumn, ClassColumn
from .kinds.column import Column, Fed
from .kinds.image import ImageColumn
from .kinds.number import NumberColumn
from .kinds.sequence import SequenceColumn
from .kinds.sparse import SparseColumn
from .kinds.tensor import TensorColumn
from .kinds.text import FreeText, TextColumn, TokensColumn
from .kinds.time import TimeColumn
from .recipe import Recipe
from .sparse import SparseRows
