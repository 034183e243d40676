"""Responses that may not be what they seem: numbers that are classes, and a time beside its event."""

import re
from dataclasses import replace

import numpy as np

from nfs_lightning.data.dataset import MOST_LEVELS, Dataset
from nfs_lightning.data.phrases import listed, quoted
from nfs_lightning.settings.declaration import require

LIKE_CLASSES = range(3, 11)


def with_classes(dataset: Dataset, family: str) -> Dataset:
    """The dataset, with its numbers taken as classes if that is the `family`, and with notes where they might be."""
    responses, classes, notes = dataset.responses.copy(), dict(dataset.classes), []
    require(
        family == "auto" or dataset.events is None, f"With an event the response is a time: drop family={family!r}."
    )
    for target, values in dataset.responses.items():
        name, distinct = quoted(target), np.unique(values.dropna())
        if target in classes:
            require(family in ("auto", "classes"), f"The response {name} holds classes: {listed(classes[target])}.")
        elif family == "classes" and len(distinct) > 2:
            require(len(distinct) <= MOST_LEVELS, f"{name} has {len(distinct):,} values: too many to be classes.")
            classes[target] = tuple(f"{value:g}" for value in distinct)
            responses[target] = values.rank(method="dense") - 1
        elif family == "auto" and len(distinct) in LIKE_CLASSES and (np.diff(distinct) == 1).all():
            notes.append(
                f"The {len(distinct)} codes of {name} were taken as a number. If they are not, set family to classes."
            )
        elif len(distinct) == 2 and responses.shape[1] > 1 and re.search("event|status|dea[dt]|censor", name, re.I):
            notes.append(f"Each target was screened by itself. If {name} marks a time's events, give it as the event.")
    return replace(dataset, responses=responses, classes=classes, notes=(*dataset.notes, *notes))
