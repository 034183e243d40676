"""How classes, and the events of censored times, are read."""

import numpy as np
import pandas as pd
import pytest

from nfs_lightning.data.inputs import as_dataset
from nfs_lightning.data.outcomes import with_classes
from nfs_lightning.errors import InputError

N = 60
FRAME = pd.DataFrame(np.random.default_rng(0).random((N, 4)), columns=["time", "a", "b", "c"])


def with_column(name, values):
    return FRAME.assign(**{name: pd.Series(values * (N // len(values)))})


@pytest.mark.parametrize(
    "codes", [[0, 1], [1, 2], [False, True], ["Alive", "Dead"], ["no", "yes"], ["LIVING", "DECEASED"]]
)
def test_events_are_read_in_their_usual_codings(codes):
    dataset = as_dataset(with_column("status", [*codes, None]), "time", event="status")
    np.testing.assert_array_equal(dataset.events, [0, 1, np.nan] * (N // 3))
    assert list(dataset.candidates.names) == ["a", "b", "c"]
    assert dataset.usable_rows("time")[1] == ("Dropped 20 rows with no word on its event.",)


def test_times_may_all_be_events():
    assert as_dataset(with_column("status", [1]), "time", event="status").events.all()


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        ([0, 1, 2], "must be 1 for an event and 0 if censored"),
        (["relapse", "well"], "unclear which"),
        ([0] * 29 + [1], "Too few events: there are 2"),
    ],
)
def test_unclear_or_too_few_events_are_refused(codes, message):
    with pytest.raises(InputError, match=message):
        as_dataset(with_column("status", codes), "time", event="status")


def test_an_event_goes_with_a_time_alone():
    with pytest.raises(InputError, match="must be a time, not text"):
        as_dataset(with_column("kind", list("xyz")), "kind", event=np.ones(N))
    with pytest.raises(InputError, match="drop family"):
        with_classes(as_dataset(FRAME, "time", event=np.ones(N)), "classes")


def test_a_time_and_its_event_as_two_targets_get_a_note():
    dataset = with_classes(as_dataset(with_column("event", [0, 1]), ["time", "event"]), "auto")
    assert "give it as the event" in dataset.notes[-1]
    assert not with_classes(as_dataset(with_column("smokes", [0, 1]), ["time", "smokes"]), "auto").notes


def test_codes_are_a_number_with_a_note_until_the_family_says_otherwise():
    dataset = as_dataset(with_column("stage", [3, 1, 2]), "stage")
    assert "The 3 codes of 'stage' were taken as a number" in with_classes(dataset, "auto").notes[-1]
    assert not with_classes(dataset, "continuous").notes
    classes = with_classes(dataset, "classes")
    assert classes.classes == {"stage": ("1", "2", "3")}
    assert classes.responses["stage"].tolist()[:3] == [2, 0, 1]


def test_classes_and_numbers_are_not_taken_for_each_other():
    with pytest.raises(InputError, match="holds classes"):
        with_classes(as_dataset(with_column("kind", list("xyz")), "kind"), "continuous")
    with pytest.raises(InputError, match="too many to be classes"):
        with_classes(as_dataset(FRAME, "time"), "classes")
