"""The options that the commands for labeling photos share."""

from typing import Annotated

from fscli.cli.options import make_option

SUPPORT_HELP = "Class directories, a label table, or a predictor. Can be repeated."
MODEL_HELP = "timm/NAME, hf-hub:NAME, a directory, or a model of ours. By default DINOv2 small."

Support = Annotated[list[str] | None, make_option(SUPPORT_HELP, metavar="PATH")]
Model = Annotated[str | None, make_option(MODEL_HELP, metavar="NAME")]
Unlabeled = Annotated[
    list[str] | None, make_option("Learn from these unlabeled images too.", metavar="DIRECTORY")
]
TextPrior = Annotated[
    bool | None, make_option("Use the meaning of the class names.", "--text-prior")
]
Prompts = Annotated[
    str | None, make_option("Lines of 'CLASS: description'. Implies --text-prior.", metavar="FILE")
]
Classifier = Annotated[
    str | None, make_option("By default lda.", metavar="NAME", topic="classifiers")
]
Unknown = Annotated[
    bool | None, make_option("Answer 'unknown' for images unlike any class.", "--unknown")
]
FalseRejectionRate = Annotated[
    float | None,
    make_option("Of known images, for --unknown. By default 0.05.", metavar="FRACTION"),
]
Coverage = Annotated[
    float | None,
    make_option("Give sets that hold the true class this often, as 0.9.", metavar="FRACTION"),
]
SkipUnreadable = Annotated[
    bool | None, make_option("Go on without the files that cannot be read.", "--skip-unreadable")
]
Precision = Annotated[
    str | None, make_option("bf16 or fp32. By default the fastest arithmetic.", metavar="NAME")
]
