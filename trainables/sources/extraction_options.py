"""What the flags ask of feature extraction. It is apart from the extraction, which imports torch and Ray."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ExtractionOptions:
    """The value of --precision, and whether a Mac's own GPU may take the place of its CPU."""

    precision: str = "float32"
    apple_gpu: bool = False


IN_FLOAT32 = ExtractionOptions()
