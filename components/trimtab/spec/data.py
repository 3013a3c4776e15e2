"""Settings that decide how columns are fed to a model, and how rows are sharded."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from trimtab.spec.section import Section

Missing = Literal["fill", "drop", "fail"]


class Feature(Section):
    """One input of the model. A plain string stands for `kind`."""

    kind: Literal["number", "category", "tensor", "sparse", "sequence", "image", "time", "text"] | None = None
    """Default: inferred from the column's type, as [Features](features.md) lists."""
    shape: list[PositiveInt] | None = Field(default=None, min_length=1)
    """A tensor's shape, a sparse `[width]`, or an image's `[height, width, channels]`. Default: from the source."""
    scale: Literal["auto", "none", "standard"] = "auto"
    """`auto` [suits the values](features.md#scaling). `standard` only takes off the mean and divides by the spread."""
    missing: Missing | None = None
    """Overrides the pipeline's `missing` for this feature."""
    max_values: PositiveInt | None = None
    """This many of a category's most frequent values, or of a text's terms, have ids. Default: 10,000 and 50,000."""
    hash_buckets: int | None = Field(default=None, ge=0, le=2**30)
    """Ids shared by the values beyond `max_values`; 0 makes those unknown. Default: 16,384, or 0 with `max_values`."""
    vocabulary: str | None = Field(default=None, min_length=1)
    """Any name. Categories and sequences that have the same one [give a value the same id](features.md#categories)."""
    tokenizer: str | None = Field(default=None, min_length=1)
    """For [text](features.md#text): a model's name on the Hugging Face Hub, or the path of a `tokenizer.json`."""
    of: Literal["number", "category"] | None = None
    """What a sequence's steps are. Default: `category` for text or with a `vocabulary`, else `number`."""
    length: PositiveInt | None = None
    """A sequence, or a text with a `tokenizer`, is padded or cut to this many steps. Default: by the longest row."""
    keep: Literal["first", "last"] = "first"
    """The steps that are left of a sequence that is cut."""

    @model_validator(mode="before")
    @classmethod
    def _from_kind(cls, value: Any) -> Any:
        return {"kind": value} if value is None or isinstance(value, str) else value

    @model_validator(mode="after")
    def _settings_suit_the_kind(self) -> Self:
        if self.shape and self.kind == "sequence":
            raise ValueError("a sequence has no shape. Remove shape; length sets its number of steps")
        if self.shape and self.kind not in (None, "tensor", "sparse", "image"):
            raise ValueError(f"a {self.kind} has no shape. Remove shape, or use kind: tensor")
        if self.shape and self.kind == "sparse" and len(self.shape) > 1:
            raise ValueError("a sparse feature's shape is [width]")
        if self.shape and self.kind == "image" and (len(self.shape) < 2 or self.shape[2:] not in ([], [1], [3], [4])):
            raise ValueError("an image's shape is [height, width, channels], with 1, 3 or 4 channels")
        if self.tokenizer and (self.kind not in (None, "text") or self.shape or self.vocabulary or self.of):
            raise ValueError("tokenizer is for kind: text, which has no shape, vocabulary or `of`. Remove one side")
        if self.tokenizer and self.max_values:
            raise ValueError("a tokenizer brings its own vocabulary. Remove max_values")
        if (self.tokenizer or self.kind == "text") and (self.hash_buckets or self.scale != "auto"):
            raise ValueError("a text has no hash_buckets and no scale. Remove them")
        if self.kind == "text" and not self.tokenizer and (self.length or self.keep != "first"):
            raise ValueError("a text is cut only if it has a tokenizer. Remove length and keep, or name a tokenizer")
        if self.kind != "sequence" and not self.tokenizer and (self.of or self.length or self.keep != "first"):
            raise ValueError("of, length and keep are for sequences. Remove them, or use kind: sequence")
        if self.vocabulary and (self.kind not in (None, "category", "sequence") or self.of == "number" or self.shape):
            raise ValueError("vocabulary is for a category, or a sequence of categories. Remove it, or change kind")
        if self.scale == "standard" and self.kind in ("sparse", "image"):
            raise ValueError(f"scale: standard is not for kind: {self.kind}. Use auto or none")
        return self


class Shard(Section):
    """What the shard step leaves besides its plan."""

    write_datasets: bool = False
    """Also writes each shard as a Petastorm dataset of its own, for other trainers. Trimtab's training needs none."""
